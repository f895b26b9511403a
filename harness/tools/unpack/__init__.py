"""From records back to images and annotations."""

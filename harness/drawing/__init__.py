"""Pictures of images and their objects."""

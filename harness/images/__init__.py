"""Images outside TensorFlow: finding, decoding, converting and drawing them."""

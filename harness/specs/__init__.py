"""What is known of each architecture, backbone, augmentation and resizer without TensorFlow."""

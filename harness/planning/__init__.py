"""What a command will do, checked and settled before TensorFlow loads."""

"""What turns feature maps into box codes and class logits."""

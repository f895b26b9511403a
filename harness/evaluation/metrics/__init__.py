"""From detections and the ground truth to scores."""

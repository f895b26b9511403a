"""DETR: a transformer reads the backbone's last map, and each of its queries finds one object."""

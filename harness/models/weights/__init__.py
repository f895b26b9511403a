"""Reading weights: our checkpoints, the OD API's, timm's and transformers'."""

"""The modules that `exported.py` puts through `qfuse.torch.export`."""

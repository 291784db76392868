"""Statistical estimates on NumPy arrays. No module in this package imports PyTorch."""

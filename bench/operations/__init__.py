"""Every public function, against the faster of NumPy and PyTorch."""

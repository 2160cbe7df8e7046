"""The layers that networks are made of, each as Kiln's function, PyTorch's forms and a check."""

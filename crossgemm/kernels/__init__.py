"""The portable Triton kernels. Nothing here asks which vendor it runs on."""

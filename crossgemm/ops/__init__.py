"""The kernels as torch functions: check the arguments, choose a config, launch."""

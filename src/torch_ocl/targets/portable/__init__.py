"""What serves any OpenCL driver."""

"""Builds each file named, and marks where the driver's output for it begins and ends.

It runs in Debian sid's Python, perhaps emulated, where importing PyOpenCL would take longer than the builds.
"""

import sys
from ctypes import CDLL, byref, c_char_p, c_size_t, c_uint64, c_void_p, create_string_buffer
from pathlib import Path

ALL_DEVICES, BUILD_LOG, PRIVATE_MEM_SIZE = c_uint64(0xFFFFFFFF), 0x1183, 0x11B4

cl = CDLL("libOpenCL.so.1")
cl.clCreateContext.restype = cl.clCreateProgramWithSource.restype = c_void_p
platform, device, kernel, private_bytes = c_void_p(), c_void_p(), c_void_p(), c_uint64()
if cl.clGetPlatformIDs(1, byref(platform), None) or cl.clGetDeviceIDs(platform, ALL_DEVICES, 1, byref(device), None):
    sys.exit("Mesa offers no device")
context = c_void_p(cl.clCreateContext(None, 1, byref(device), None, None, None))

options, *names = sys.argv[1:]
for name in names:
    print("\nBEGIN", file=sys.stderr, flush=True)
    program = c_void_p(cl.clCreateProgramWithSource(context, 1, byref(c_char_p(Path(name).read_bytes())), None, None))
    failed = cl.clBuildProgram(program, 1, byref(device), options.encode(), None, None)
    if failed or cl.clCreateKernelsInProgram(program, 1, byref(kernel), None):
        log = create_string_buffer(1 << 20)
        cl.clGetProgramBuildInfo(program, device, BUILD_LOG, c_size_t(len(log)), log, None)
        print(log.value.decode(), file=sys.stderr)
    else:
        cl.clGetKernelWorkGroupInfo(kernel, device, PRIVATE_MEM_SIZE, c_size_t(8), byref(private_bytes), None)
        print("\nPrivate bytes:", private_bytes.value, file=sys.stderr)
    print("END", file=sys.stderr, flush=True)

# As NVSHMEM's manual has it. It knows nothing of isomem.
NVCC ?= nvcc

ring: ring.o report.o
	$(NVCC) -arch=sm_80 -rdc=true $^ -o $@ -L'$(NVSHMEM_HOME)/lib' -lnvshmem_host -lnvshmem_device

ring.o: ring.cu
	$(NVCC) -arch=sm_80 -rdc=true -I'$(NVSHMEM_HOME)/include' -c $<

report.o: report.cpp
	$(CXX) -I'$(NVSHMEM_HOME)/include' -isystem '$(CUDA_HOME)/include' -Wall -Werror -c $<

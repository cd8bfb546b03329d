// Sums vectors of growing length over all ranks, and checks every element.
#include <mpi.h>
#include <stdio.h>

enum { N = 1 << 16 };
int in[N], out[N], rank, size;

int main(void)
{
	MPI_Init(NULL, NULL);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	for (int n = 1; n <= N; n *= 16) {
		for (int i = 0; i < n; i++) in[i] = (rank + 1) * (i + n);
		MPI_Allreduce(in, out, n, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
		for (int i = 0; i < n; i++)
			if (out[i] != size * (size + 1) / 2 * (i + n)) MPI_Abort(MPI_COMM_WORLD, 1);
	}
	if (rank == 0) printf("allreduce correct on %d ranks\n", size);
	return MPI_Finalize();
}

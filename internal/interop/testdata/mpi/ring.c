// Passes a small and a large message around a ring of ranks, and then sums a vector over
// all of them. Every rank checks every word that it gets.

#include <mpi.h>
#include <stdio.h>

#define WORDS (1 << 16)

static long out[WORDS], in[WORDS];
static int rank, ranks;

static long word(int of, int i)
{
	return (of + 1) * 1000003L + i;
}

static void check(const char *step, int i, long want)
{
	if (in[i] != want) {
		fprintf(stderr, "rank %d: %s: word %d is %ld, not %ld\n", rank, step, i, in[i], want);
		MPI_Abort(MPI_COMM_WORLD, 1);
	}
}

static void ring(int words)
{
	int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;

	MPI_Sendrecv(out, words, MPI_LONG, next, 0, in, words, MPI_LONG, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	for (int i = 0; i < words; i++)
		check("ring", i, word(previous, i));
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	for (int i = 0; i < WORDS; i++)
		out[i] = word(rank, i);
	ring(4);
	ring(WORDS);

	MPI_Allreduce(out, in, WORDS, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < WORDS; i++) {
		long sum = 0;

		for (int r = 0; r < ranks; r++)
			sum += word(r, i);
		check("all-reduce", i, sum);
	}
	printf("rank %d of %d is right\n", rank, ranks);
	return MPI_Finalize();
}

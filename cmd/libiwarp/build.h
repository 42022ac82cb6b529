// "iwarp exec --build" replaces this file with one that names the source, so that
// the command and the two halves can tell whether they belong together.
#define IWARP_BUILD "an unnamed build"

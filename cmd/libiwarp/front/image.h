// Reads and changes the dynamic tables of a program or library in memory.
#ifndef IWARP_IMAGE_H
#define IWARP_IMAGE_H

#include <link.h>
#include <stdint.h>

struct image {
	uintptr_t base;
	const ElfW(Phdr) *segments;
	size_t segment_count;
	const ElfW(Dyn) *dynamic;
	const char *strings, *soname; // soname may be NULL
	const ElfW(Sym) *symbols;
	size_t symbol_count; // set by count_symbols
};

// read_image returns 0 if the object has no dynamic symbols.
int read_image(struct image *image, const struct dl_phdr_info *info);
void count_symbols(struct image *image);

int holds(const struct image *image, uintptr_t address);

// each_binding visits the words that the loader fills with a symbol's address.
void each_binding(const struct image *image,
		  void (*visit)(const struct image *, const uintptr_t *slot, const char *name, void *arg), void *arg);

// overwrite stores a word even if its page is read-only. It returns 0, or -1 and errno.
int overwrite(const struct image *image, const void *word, uintptr_t value);

// is_function reports whether the image itself defines a function by this symbol.
static inline int is_function(const ElfW(Sym) *symbol)
{
	return symbol->st_shndx != SHN_UNDEF && ELF32_ST_TYPE(symbol->st_info) == STT_FUNC;
}

#endif

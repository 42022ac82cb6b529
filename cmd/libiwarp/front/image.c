#include <sys/mman.h>
#include <unistd.h>

#include "image.h"

#if __ELF_NATIVE_CLASS == 64
#define SYMBOL_OF ELF64_R_SYM
#else
#define SYMBOL_OF ELF32_R_SYM
#endif

static const ElfW(Phdr) *segment_at(const struct image *image, ElfW(Word) type, uintptr_t address)
{
	for (const ElfW(Phdr) *s = image->segments; s < image->segments + image->segment_count; s++)
		if (s->p_type == type && address - (image->base + s->p_vaddr) < s->p_memsz)
			return s;
	return NULL;
}

int holds(const struct image *image, uintptr_t address)
{
	return segment_at(image, PT_LOAD, address) != NULL;
}

static uintptr_t number(const struct image *image, long tag)
{
	for (const ElfW(Dyn) *entry = image->dynamic; entry && entry->d_tag != DT_NULL; entry++)
		if (entry->d_tag == tag)
			return entry->d_un.d_val;
	return 0;
}

// The loader adds the base to these entries, unless they are read-only.
static const void *table(const struct image *image, long tag)
{
	uintptr_t address = number(image, tag);

	return (const void *)(!address || holds(image, address) ? address : image->base + address);
}

int read_image(struct image *image, const struct dl_phdr_info *info)
{
	*image = (struct image){ .base = info->dlpi_addr, .segments = info->dlpi_phdr, .segment_count = info->dlpi_phnum };
	for (size_t i = 0; i < image->segment_count; i++)
		if (image->segments[i].p_type == PT_DYNAMIC)
			image->dynamic = (const void *)(image->base + image->segments[i].p_vaddr);
	image->strings = table(image, DT_STRTAB);
	image->symbols = table(image, DT_SYMTAB);
	if (image->strings && number(image, DT_SONAME))
		image->soname = image->strings + number(image, DT_SONAME);
	return image->strings && image->symbols;
}

// Only the hash table tells where the symbols end. GNU's has four words, a filter, the
// first symbol of each chain, and a word for each symbol that is odd at a chain's end.
void count_symbols(struct image *image)
{
	const uint32_t *gnu = table(image, DT_GNU_HASH);
	const Elf_Symndx *classic = table(image, DT_HASH);

	if (!gnu) {
		image->symbol_count = classic ? classic[1] : 0;
		return;
	}
	uint32_t bucket_count = gnu[0], first_hashed = gnu[1], last = 0;
	const uint32_t *buckets = (const void *)((const ElfW(Addr) *)(gnu + 4) + gnu[2]), *chains = buckets + bucket_count;

	for (uint32_t i = 0; i < bucket_count; i++)
		if (buckets[i] > last)
			last = buckets[i];
	while (last && !(chains[last - first_hashed] & 1))
		last++;
	image->symbol_count = last + 1;
}

void each_binding(const struct image *image,
		  void (*visit)(const struct image *, const uintptr_t *slot, const char *name, void *arg), void *arg)
{
	const struct {
		long start, size, kind;
	} lists[] = { { DT_RELA, DT_RELASZ, DT_RELA }, { DT_REL, DT_RELSZ, DT_REL }, { DT_JMPREL, DT_PLTRELSZ, number(image, DT_PLTREL) } };

	for (size_t i = 0; i < sizeof(lists) / sizeof(*lists); i++) {
		const char *list = table(image, lists[i].start);
		size_t size = number(image, lists[i].size), step = lists[i].kind == DT_RELA ? sizeof(ElfW(Rela)) : sizeof(ElfW(Rel));

		for (size_t at = 0; list && at < size; at += step) {
			const ElfW(Rel) *entry = (const void *)(list + at); // a Rela starts alike
			size_t symbol = SYMBOL_OF(entry->r_info);
			uintptr_t slot = image->base + entry->r_offset;

			if (symbol && slot % sizeof(slot) == 0)
				visit(image, (const uintptr_t *)slot, image->strings + image->symbols[symbol].st_name, arg);
		}
	}
}

int overwrite(const struct image *image, const void *word, uintptr_t value)
{
	uintptr_t address = (uintptr_t)word, size = getpagesize(), page = address & -size;
	const ElfW(Phdr) *load = segment_at(image, PT_LOAD, address);
	// The loader protects a page once it is bound if this segment reaches the page's end.
	int sealed = segment_at(image, PT_GNU_RELRO, page + size - 1) || !(load->p_flags & PF_W);
	int rights = PROT_READ | (load->p_flags & PF_X ? PROT_EXEC : 0);

	if (sealed && mprotect((void *)page, size, rights | PROT_WRITE))
		return -1;
	__atomic_store_n((uintptr_t *)address, value, __ATOMIC_RELEASE);
	return sealed ? mprotect((void *)page, size, rights) : 0;
}

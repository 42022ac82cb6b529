//go:build !purego

#include "textflag.h"

// FOLD moves sum on by the distance that Z4 stands for, and adds next.
#define FOLD(sum, next) \
	VPCLMULQDQ $0x00, Z4, sum, Z5;  \
	VPCLMULQDQ $0x11, Z4, sum, sum; \
	VPTERNLOGD $0x96, next, Z5, sum

// func foldBlocks(state uint32, p []byte, multipliers *[4]uint64) uint32
// len(p) is a multiple of 64, and at least 256.
TEXT ·foldBlocks(SB), NOSPLIT, $64-44
	MOVL state+0(FP), AX
	MOVQ p_base+8(FP), SI
	MOVQ p_len+16(FP), CX
	MOVQ multipliers+32(FP), DX

	VMOVD           AX, X0
	VPXORD          (SI), Z0, Z0
	VMOVDQU64       64(SI), Z1
	VMOVDQU64       128(SI), Z2
	VMOVDQU64       192(SI), Z3
	VBROADCASTI32X4 (DX), Z4

four:
	ADDQ $256, SI
	SUBQ $256, CX
	CMPQ CX, $256
	JB   merge
	FOLD(Z0, (SI))
	FOLD(Z1, 64(SI))
	FOLD(Z2, 128(SI))
	FOLD(Z3, 192(SI))
	JMP  four

merge:
	VBROADCASTI32X4 16(DX), Z4
	FOLD(Z0, Z1)
	FOLD(Z0, Z2)
	FOLD(Z0, Z3)

one:
	TESTQ CX, CX
	JZ    reduce
	FOLD(Z0, (SI))
	ADDQ  $64, SI
	SUBQ  $64, CX
	JMP   one

	// These 64 bytes have the CRC of all the input.
reduce:
	VMOVDQU64 Z0, (SP)
	VZEROUPPER
	XORL      AX, AX
	CRC32Q    0(SP), AX
	CRC32Q    8(SP), AX
	CRC32Q    16(SP), AX
	CRC32Q    24(SP), AX
	CRC32Q    32(SP), AX
	CRC32Q    40(SP), AX
	CRC32Q    48(SP), AX
	CRC32Q    56(SP), AX
	MOVL      AX, ret+40(FP)
	RET

// func cpuid(leaf uint32) (a, b, c uint32)
TEXT ·cpuid(SB), NOSPLIT, $0-20
	MOVL leaf+0(FP), AX
	XORL CX, CX
	CPUID
	MOVL AX, a+8(FP)
	MOVL BX, b+12(FP)
	MOVL CX, c+16(FP)
	RET

// func xcr0() uint32
TEXT ·xcr0(SB), NOSPLIT, $0-4
	XORL CX, CX
	XGETBV
	MOVL AX, ret+0(FP)
	RET

//go:build !purego

#include "textflag.h"

// FOLD moves sum on by the distance that Y4 stands for, and adds next.
#define FOLD(sum, next) \
	VPCLMULQDQ $0x00, Y4, sum, Y5;  \
	VPCLMULQDQ $0x11, Y4, sum, sum; \
	VPXOR      next, Y5, Y5;        \
	VPXOR      Y5, sum, sum

// WORDS takes one word of each stream. They lie BX bytes apart.
#define WORDS(at) \
	CRC32Q at(SI), AX;       \
	CRC32Q at(SI)(BX*1), R8; \
	CRC32Q at(SI)(BX*2), R9

// SHIFT multiplies a stream's CRC by its constant, into dst.
#define SHIFT(crc, at, dst) \
	VMOVD      crc, dst;    \
	VMOVD      at(DX), X5;  \
	VPCLMULQDQ $0x00, X5, dst, dst

// func mixRounds(state uint32, p *byte, head, rounds int, folds *[6]uint64, shifts *[3]uint32) uint32
// rounds is at least 1.
TEXT ·mixRounds(SB), NOSPLIT, $0-52
	MOVL state+0(FP), AX
	MOVQ p+8(FP), SI
	MOVQ head+16(FP), DX
	MOVQ rounds+24(FP), CX
	MOVQ folds+32(FP), R10

words:
	CMPQ   DX, $8
	JB     half
	CRC32Q (SI), AX
	ADDQ   $8, SI
	SUBQ   $8, DX
	JMP    words

half:
	CMPQ   DX, $4
	JB     bytes
	CRC32L (SI), AX
	ADDQ   $4, SI
	SUBQ   $4, DX

bytes:
	TESTQ  DX, DX
	JZ     start
	CRC32B (SI), AX
	INCQ   SI
	DECQ   DX
	JMP    bytes

start:
	IMUL3Q         $40, CX, BX
	LEAQ           (SI)(BX*2), DI
	ADDQ           BX, DI
	XORL           R8, R8
	XORL           R9, R9
	VMOVDQU        (DI), Y0
	VMOVDQU        32(DI), Y1
	VMOVDQU        64(DI), Y2
	VMOVDQU        96(DI), Y3
	VBROADCASTI128 (R10), Y4

round:
	WORDS(0)
	WORDS(8)
	WORDS(16)
	WORDS(24)
	WORDS(32)
	DECQ CX
	JZ   merge
	ADDQ $40, SI
	ADDQ $128, DI
	FOLD(Y0, (DI))
	FOLD(Y1, 32(DI))
	FOLD(Y2, 64(DI))
	FOLD(Y3, 96(DI))
	JMP  round

	// These 32 bytes have the CRC of the vector, and the streams join their last word.
merge:
	VBROADCASTI128 16(R10), Y4
	FOLD(Y0, Y2)
	FOLD(Y1, Y3)
	VBROADCASTI128 32(R10), Y4
	FOLD(Y0, Y1)
	VEXTRACTI128   $1, Y0, X1

	MOVQ  shifts+40(FP), DX
	SHIFT(AX, 0, X2)
	SHIFT(R8, 4, X3)
	SHIFT(R9, 8, X4)
	VPXOR X3, X2, X2
	VPXOR X4, X2, X2
	VMOVQ X2, R8

	XORL    AX, AX
	VMOVQ   X0, BX
	CRC32Q  BX, AX
	VPEXTRQ $1, X0, BX
	CRC32Q  BX, AX
	VMOVQ   X1, BX
	CRC32Q  BX, AX
	VPEXTRQ $1, X1, BX
	XORQ    R8, BX
	CRC32Q  BX, AX
	VZEROUPPER
	MOVL    AX, ret+48(FP)
	RET

//go:build !purego && !race

#include "textflag.h"

// CRC-32 by folding with carry-less multiplication, on four stripes of 32 bytes at a time.

// Moving a block n bytes on multiplies its halves by x^(8n+32) and x^(8n-32) mod P, bit-reversed.
DATA over128<>+0(SB)/8, $0x1e88ef372
DATA over128<>+8(SB)/8, $0x14a7fe880
GLOBL over128<>(SB), RODATA|NOPTR, $16

DATA over32<>+0(SB)/8, $0x0f1da05aa
DATA over32<>+8(SB)/8, $0x15a546366
GLOBL over32<>(SB), RODATA|NOPTR, $16

DATA over16<>+0(SB)/8, $0x1751997d0
DATA over16<>+8(SB)/8, $0x0ccaa009e
GLOBL over16<>(SB), RODATA|NOPTR, $16

// x^96 and x^64 mod P.
DATA narrow<>+0(SB)/8, $0x0ccaa009e
DATA narrow<>+8(SB)/8, $0x163cd6124
GLOBL narrow<>(SB), RODATA|NOPTR, $16

// P, and x^64 / P.
DATA barrett<>+0(SB)/8, $0x1db710641
DATA barrett<>+8(SB)/8, $0x1f7011641
GLOBL barrett<>(SB), RODATA|NOPTR, $16

// MOVE multiplies the blocks in acc by the constants in k, and adds next.
#define MOVE(k, acc, next, tmp) \
	VPCLMULQDQ $0x00, k, acc, tmp; \
	VPCLMULQDQ $0x11, k, acc, acc; \
	VPXOR      next, tmp, tmp;     \
	VPXOR      tmp, acc, acc

// SUM feeds CX bytes at SI to the register in AX. It takes each byte once, through LOAD.
#define SUM \
	VMOVD          AX, X8;                  \
	VMOVDQU        over16<>(SB), X10;       \
	XORL           DX, DX;                  \
	CMPQ           CX, $128;                \
	JAE            wide;                    \
	LOAD(0, X0);                            \
	VPXOR          X8, X0, X0;              \
	MOVL           $16, DX;                 \
	JMP            blocks;                  \
wide:                                       \
	LOAD(0, Y0);                            \
	LOAD(32, Y1);                           \
	LOAD(64, Y2);                           \
	LOAD(96, Y3);                           \
	VPXOR          Y8, Y0, Y0;              \
	VBROADCASTI128 over128<>(SB), Y9;       \
	MOVL           $128, DX;                \
	LEAQ           -128(CX), BX;            \
	CMPQ           DX, BX;                  \
	JA             merge;                   \
	PCALIGN        $32;                     \
stripes:                                    \
	LOAD(0, Y4);                            \
	LOAD(32, Y5);                           \
	LOAD(64, Y6);                           \
	LOAD(96, Y7);                           \
	MOVE(Y9, Y0, Y4, Y11);                  \
	MOVE(Y9, Y1, Y5, Y12);                  \
	MOVE(Y9, Y2, Y6, Y13);                  \
	MOVE(Y9, Y3, Y7, Y14);                  \
	SUBQ           $-128, DX;               \
	CMPQ           DX, BX;                  \
	JBE            stripes;                 \
merge:                                      \
	VBROADCASTI128 over32<>(SB), Y9;        \
	MOVE(Y9, Y0, Y1, Y11);                  \
	MOVE(Y9, Y0, Y2, Y11);                  \
	MOVE(Y9, Y0, Y3, Y11);                  \
	VEXTRACTI128   $1, Y0, X1;              \
	MOVE(X10, X0, X1, X11);                 \
	VZEROUPPER;                             \
blocks:                                     \
	CMPQ           DX, CX;                  \
	JAE            reduce;                  \
	LOAD(0, X4);                            \
	MOVE(X10, X0, X4, X11);                 \
	ADDQ           $16, DX;                 \
	JMP            blocks;                  \
reduce:                                     \
	REDUCE

// REDUCE takes the block in X0 from 128 bits to 96 and 64, and by Barrett's method to 32 in AX.
#define REDUCE \
	VMOVDQU    narrow<>(SB), X9;   \
	VMOVDQU    barrett<>(SB), X10; \
	VPCMPEQD   X3, X3, X3;         \
	VPSRLQ     $32, X3, X3;        \
	VPCLMULQDQ $0x00, X9, X0, X1;  \
	VPSRLDQ    $8, X0, X0;         \
	VPXOR      X1, X0, X0;         \
	VPAND      X3, X0, X1;         \
	VPSRLDQ    $4, X0, X0;         \
	VPCLMULQDQ $0x10, X9, X1, X1;  \
	VPXOR      X1, X0, X0;         \
	VPAND      X3, X0, X1;         \
	VPCLMULQDQ $0x10, X10, X1, X1; \
	VPAND      X3, X1, X1;         \
	VPCLMULQDQ $0x00, X10, X1, X1; \
	VPXOR      X1, X0, X0;         \
	VPEXTRD    $1, X0, AX

#define LOAD(offset, reg) VMOVDQU offset(SI)(DX*1), reg

// func fold(state uint32, src *byte, n int) uint32
TEXT ·fold(SB), NOSPLIT, $0-28
	MOVL state+0(FP), AX
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	SUM
	MOVL AX, ret+24(FP)
	RET

#undef LOAD
#define LOAD(offset, reg) VMOVDQU offset(SI)(DX*1), reg; VMOVDQU reg, offset(DI)(DX*1)

// func foldCopy(state uint32, dst, src *byte, n int) uint32
TEXT ·foldCopy(SB), NOSPLIT, $0-36
	MOVL state+0(FP), AX
	MOVQ dst+8(FP), DI
	MOVQ src+16(FP), SI
	MOVQ n+24(FP), CX
	SUM
	MOVL AX, ret+32(FP)
	RET

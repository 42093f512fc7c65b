#include "textflag.h"

// The offset of each word in a block.
DATA offsets<>+0(SB)/8, $0x0000000400000000
DATA offsets<>+8(SB)/8, $0x0000000c00000008
DATA offsets<>+16(SB)/8, $0x0000001400000010
DATA offsets<>+24(SB)/8, $0x0000001c00000018
GLOBL offsets<>(SB), RODATA|NOPTR, $32

// ADD_BLOCK adds to Y0 the four pieces in Y1, each times its weight.
#define ADD_BLOCK \
	VMOVDQU    (DI)(CX*1), Y2    \
	VPCLMULQDQ $0x00, Y2, Y1, Y3 \
	VPCLMULQDQ $0x11, Y2, Y1, Y1 \
	VPXOR      Y3, Y1, Y1        \
	VPXOR      Y1, Y0, Y0

// func sumOfProducts(crc uint32, b []byte, weights *uint64) (high uint64, low uint32)
TEXT ·sumOfProducts(SB), NOSPLIT, $0-52
	MOVQ  b_base+8(FP), SI
	MOVQ  b_len+16(FP), DX
	MOVQ  weights+32(FP), DI
	VPXOR Y0, Y0, Y0

	// Load the last block, which is at CX. The words past the end are not read, and come as zeros.
	LEAQ         -1(DX), CX
	ANDQ         $-32, CX
	SUBQ         CX, DX
	VMOVD        DX, X1
	VPBROADCASTD X1, Y1
	VPCMPGTD     offsets<>(SB), Y1, Y1
	VPMASKMOVD   (SI)(CX*1), Y1, Y1
	TESTQ        CX, CX
	JZ           first

backwards:
	ADD_BLOCK
	SUBQ    $32, CX
	VMOVDQU (SI)(CX*1), Y1
	JNZ     backwards

first:
	MOVQ  $0xff00000000, AX
	VMOVQ AX, X2
	VPOR  Y2, Y1, Y1
	MOVL  crc+0(FP), AX
	VMOVD AX, X2
	VPXOR Y2, Y1, Y1
	ADD_BLOCK

	VEXTRACTI128 $1, Y0, X1
	VPXOR        X1, X0, X0
	VMOVQ        X0, AX
	VPEXTRD      $2, X0, BX
	VZEROUPPER
	MOVQ         AX, high+40(FP)
	MOVL         BX, low+48(FP)
	RET

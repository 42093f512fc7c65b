#include "textflag.h"

// func sumOfProducts(crc uint32, b []byte, weights *uint64) (high uint64, low uint32)
TEXT ·sumOfProducts(SB), NOSPLIT, $0-52
	MOVL  crc+0(FP), AX
	MOVQ  b_base+8(FP), SI
	MOVQ  b_len+16(FP), CX
	MOVQ  weights+32(FP), DI
	VMOVD AX, X4
	VPXOR Y0, Y0, Y0

	// From the last block to the first, so that only the end waits for crc.
	SUBQ $32, CX
	JZ   first

next:
	VMOVDQU    (SI)(CX*1), Y1
	VMOVDQU    (DI)(CX*1), Y2
	VPCLMULQDQ $0x00, Y2, Y1, Y3
	VPCLMULQDQ $0x11, Y2, Y1, Y1
	VPXOR      Y3, Y1, Y1
	VPXOR      Y1, Y0, Y0
	SUBQ       $32, CX
	JNZ        next

first:
	VPXOR        (SI), Y4, Y1
	VPCLMULQDQ   $0x00, (DI), Y1, Y3
	VPCLMULQDQ   $0x11, (DI), Y1, Y1
	VPXOR        Y3, Y0, Y0
	VPXOR        Y1, Y0, Y0
	VEXTRACTI128 $1, Y0, X1
	VPXOR        X1, X0, X0
	VMOVQ        X0, AX
	VPEXTRD      $2, X0, BX
	VZEROUPPER
	MOVQ         AX, high+40(FP)
	MOVL         BX, low+48(FP)
	RET

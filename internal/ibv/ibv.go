// Package ibv has libibverbs' names for the values of package qp, without their prefixes.
package ibv

import (
	"cmp"
	"fmt"

	"github.com/gorxe/gorxe/qp"
)

// A Status says how a work request ended, by its name without IBV_WC_.
type Status string

// The statuses that the protocol gives rise to.
const (
	Success              Status = "SUCCESS"
	Flushed              Status = "WR_FLUSH_ERR"
	LocalLengthError     Status = "LOC_LEN_ERR"
	LocalOperationError  Status = "LOC_QP_OP_ERR"
	LocalProtectionError Status = "LOC_PROT_ERR"
	BadResponse          Status = "BAD_RESP_ERR"
	RemoteInvalidRequest Status = "REM_INV_REQ_ERR"
	RemoteAccessError    Status = "REM_ACCESS_ERR"
	RemoteOperationError Status = "REM_OP_ERR"
	RetryExceeded        Status = "RETRY_EXC_ERR"
	RNRRetryExceeded     Status = "RNR_RETRY_EXC_ERR"
)

// Statuses is ibv_wc_status, in order. Some come only from other devices.
var Statuses = []Status{
	Success, LocalLengthError, LocalOperationError, "LOC_EEC_OP_ERR", LocalProtectionError, Flushed, "MW_BIND_ERR", BadResponse,
	"LOC_ACCESS_ERR", RemoteInvalidRequest, RemoteAccessError, RemoteOperationError, RetryExceeded, RNRRetryExceeded,
	"LOC_RDD_VIOL_ERR", "REM_INV_RD_REQ_ERR", "REM_ABORT_ERR", "INV_EECN_ERR", "INV_EEC_STATE_ERR", "FATAL_ERR", "RESP_TIMEOUT_ERR", "GENERAL_ERR",
}

// StatusOf names a status.
func StatusOf(s qp.Status) Status {
	if int(s) < len(Statuses) {
		return Statuses[s]
	}
	return Status(fmt.Sprint(uint8(s)))
}

var opNames = map[qp.Op]string{
	qp.Write: "RDMA_WRITE", qp.WriteImm: "RDMA_WRITE_WITH_IMM", qp.Send: "SEND", qp.SendImm: "SEND_WITH_IMM", qp.Read: "RDMA_READ",
	qp.CompareSwap: "ATOMIC_CMP_AND_SWP", qp.FetchAdd: "ATOMIC_FETCH_AND_ADD", qp.LocalInvalidate: "LOCAL_INV", qp.BindWindow: "BIND_MW",
	qp.SendInvalidate: "SEND_WITH_INV", qp.Flush: "FLUSH", qp.AtomicWrite: "ATOMIC_WRITE", qp.Recv: "receive",
}

// OpName names a work request's opcode, without IBV_WR_.
func OpName(op qp.Op) string { return cmp.Or(opNames[op], "an unknown opcode") }

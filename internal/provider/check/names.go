//go:build linux && (amd64 || arm64)

package check

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/ibv"
	"github.com/gorxe/gorxe/qp"
)

// This file has libibverbs' names for the engine's.

func statusName(s qp.Status) string { return "IBV_WC_" + string(ibv.StatusOf(s)) }

// describe names a work request, as in "wr_id 42 (RDMA_WRITE of 8192 bytes)".
func describe(id uint64, op qp.Op, length uint64) string {
	unit := "bytes"
	if length == 1 {
		unit = "byte"
	}
	return fmt.Sprintf("wr_id %d (%s of %d %s)", id, ibv.OpName(op), length, unit)
}

var accessNames = map[qp.Access]string{
	qp.LocalWrite: "IBV_ACCESS_LOCAL_WRITE", qp.RemoteWrite: "IBV_ACCESS_REMOTE_WRITE",
	qp.RemoteRead: "IBV_ACCESS_REMOTE_READ", qp.RemoteAtomic: "IBV_ACCESS_REMOTE_ATOMIC",
}

func accessName(need qp.Access) string {
	return cmp.Or(accessNames[need], "the right IBV_ACCESS_FLUSH flag")
}

func errnoName(errno unix.Errno) string {
	if errno == unix.EOPNOTSUPP {
		return "EOPNOTSUPP" // which shares its number with ENOTSUP
	}
	return cmp.Or(unix.ErrnoName(errno), errno.Error())
}

// attributeNames gives the field of ibv_qp_attr, and its bit in attr_mask, for each of qp.Attr.
var attributeNames = map[string]struct{ field, bit string }{
	"CurrentState": {"cur_qp_state", "CUR_STATE"}, "NotifyDrain": {"en_sqd_async_notify", "EN_SQD_ASYNC_NOTIFY"},
	"Access": {"qp_access_flags", "ACCESS_FLAGS"}, "PKeyIndex": {"pkey_index", "PKEY_INDEX"}, "Port": {"port_num", "PORT"},
	"QKey": {"qkey", "QKEY"}, "Path": {"ah_attr", "AV"}, "PathMTU": {"path_mtu", "PATH_MTU"}, "Timeout": {"timeout", "TIMEOUT"},
	"RetryCount": {"retry_cnt", "RETRY_CNT"}, "RNRRetry": {"rnr_retry", "RNR_RETRY"}, "RecvPSN": {"rq_psn", "RQ_PSN"},
	"InitiatorDepth": {"max_rd_atomic", "MAX_QP_RD_ATOMIC"}, "AltPath": {"alt_ah_attr", "ALT_PATH"},
	"MinRNRTimer": {"min_rnr_timer", "MIN_RNR_TIMER"}, "SendPSN": {"sq_psn", "SQ_PSN"},
	"ResponderDepth": {"max_dest_rd_atomic", "MAX_DEST_RD_ATOMIC"}, "MigrationState": {"path_mig_state", "PATH_MIG_STATE"},
	"Capacity": {"cap", "CAP"}, "DestQPN": {"dest_qp_num", "DEST_QPN"},
	"AltPKeyIndex": {"alt_pkey_index", "ALT_PATH"}, "AltPort": {"alt_port_num", "ALT_PATH"}, "AltTimeout": {"alt_timeout", "ALT_PATH"},
}

var (
	capitalized = regexp.MustCompile(`\b[A-Z]\w+( is| has)?`)
	phrases     = strings.NewReplacer(
		"a RC", "an RC", "connect it first", "move it through INIT and RTR to RTS first", "Path.Dest", "ah_attr.grh.dgid", "EventSQDrained", "IBV_EVENT_SQ_DRAINED", "Query to show Draining false", "ibv_query_qp to show sq_draining 0",
		"those of RemoteAccess", "the IBV_ACCESS_REMOTE flags", "256, 512, 1024, 2048 or 4096", "one of IBV_MTU_256 to IBV_MTU_4096, not a number of bytes",
		"SendWRs", "max_send_wr", "RecvWRs", "max_recv_wr", "SendSGEs", "max_send_sge", "RecvSGEs", "max_recv_sge", "InlineLen", "max_inline_data",
		"initiator depth", "max_rd_atomic", "responder depth", "max_dest_rd_atomic", "RNR retry count", "rnr_retry", "retry count", "retry_cnt",
		"path MTU", "path_mtu", "with ID", "with wr_id", "the access flags of", "the qp_access_flags of", "close them first", "destroy them first",
		qp.ErrInvalid.Error()+": ", "", qp.ErrState.Error()+": ", "",
	)
)

// inVerbsTerms rewords a sentence of the engine's. An attribute that "is" or "has" something is a field, and any other is a bit.
func inVerbsTerms(sentence string) string {
	return capitalized.ReplaceAllStringFunc(phrases.Replace(sentence), func(words string) string {
		word, verb, isField := strings.Cut(words, " ")
		switch names, known := attributeNames[word]; {
		case !known:
			return words
		case isField:
			return names.field + " " + verb
		default:
			return "IBV_QP_" + names.bit
		}
	})
}

//go:build linux && (amd64 || arm64)

package check

import (
	"cmp"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/gorxe/gorxe/internal/ibv"
	"github.com/gorxe/gorxe/internal/spelling"
	"github.com/gorxe/gorxe/qp"
)

// This file has libibverbs' names for the engine's.

func statusName(s qp.Status) string { return "IBV_WC_" + string(ibv.StatusOf(s)) }

// describe names a work request, as in "wr_id 42 (RDMA_WRITE of 8192 bytes)".
func describe(id uint64, op qp.Op, length uint64) string {
	return fmt.Sprintf("wr_id %d (%s of %s)", id, ibv.OpName(op), spelling.Count(length, "byte"))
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

// Package callfault makes a chosen call of libibverbs or librdmacm fail, as in fail=ibv_reg_mr:40:EINVAL.
package callfault

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/gorxe/gorxe/internal/spelling"
)

// Calls are those that can be made to fail. Each is one command to the kernel.
var Calls = strings.Fields(`
	ibv_open_device ibv_query_device ibv_query_port ibv_alloc_pd ibv_dealloc_pd ibv_reg_mr ibv_dereg_mr
	ibv_alloc_mw ibv_dealloc_mw ibv_create_ah ibv_destroy_ah ibv_attach_mcast ibv_detach_mcast
	ibv_create_comp_channel ibv_create_cq ibv_resize_cq ibv_req_notify_cq ibv_destroy_cq
	ibv_create_qp ibv_modify_qp ibv_query_qp ibv_destroy_qp
	ibv_create_srq ibv_create_srq_ex ibv_modify_srq ibv_query_srq ibv_destroy_srq
	rdma_create_id rdma_destroy_id rdma_migrate_id rdma_set_option rdma_bind_addr rdma_resolve_addr rdma_resolve_route
	rdma_listen rdma_connect rdma_accept rdma_reject rdma_disconnect rdma_notify rdma_join_multicast rdma_leave_multicast`)

// instead has the setting to use for a call that is made of another, or that never reaches the kernel.
var instead = map[string]string{
	"ibv_post_send": "send", "ibv_poll_cq": "send", "ibv_create_cq_ex": "ibv_create_cq", "ibv_create_qp_ex": "ibv_create_qp",
	"rdma_create_qp": "ibv_create_qp", "rdma_destroy_qp": "ibv_destroy_qp", "rdma_create_ep": "rdma_create_id",
}

var errnos = map[string]syscall.Errno{
	"EACCES": syscall.EACCES, "EADDRINUSE": syscall.EADDRINUSE, "EADDRNOTAVAIL": syscall.EADDRNOTAVAIL, "EAGAIN": syscall.EAGAIN,
	"EBUSY": syscall.EBUSY, "ECONNREFUSED": syscall.ECONNREFUSED, "ECONNRESET": syscall.ECONNRESET, "EFAULT": syscall.EFAULT,
	"EHOSTUNREACH": syscall.EHOSTUNREACH, "EINTR": syscall.EINTR, "EINVAL": syscall.EINVAL, "EIO": syscall.EIO, "EMFILE": syscall.EMFILE,
	"ENETDOWN": syscall.ENETDOWN, "ENETUNREACH": syscall.ENETUNREACH, "ENODEV": syscall.ENODEV, "ENOENT": syscall.ENOENT,
	"ENOMEM": syscall.ENOMEM, "ENOSPC": syscall.ENOSPC, "ENOSYS": syscall.ENOSYS, "ENXIO": syscall.ENXIO,
	"EOPNOTSUPP": syscall.EOPNOTSUPP, "EPERM": syscall.EPERM, "ETIMEDOUT": syscall.ETIMEDOUT,
}

// AnyDevice is the device of a fault that counts the calls on all, and of a call that is on none.
const AnyDevice = -1

// A Fault is one call that is to fail. It is the error of that call too.
type Fault struct {
	call   string
	nth    int
	errno  string
	device int
}

func (f Fault) String() string {
	text := fmt.Sprintf("fail=%s:%d:%s", f.call, f.nth, f.errno)
	if f.device == AnyDevice {
		return text
	}
	return fmt.Sprintf("rxe%d:%s", f.device, text)
}

func (f Fault) Error() string { return "the fault " + f.String() + " chose this call" }
func (f Fault) Unwrap() error { return errnos[f.errno] }

// Cut takes the faults of calls out of settings with commas, and returns the other settings.
func Cut(settings string, device int) (faults []Fault, rest string, err error) {
	var others []string
	for setting := range strings.SplitSeq(settings, ",") {
		name, value, _ := strings.Cut(strings.ToLower(setting), "=")
		value = strings.TrimSpace(value)
		if strings.TrimSpace(name) != "fail" || !strings.HasPrefix(value, "ibv_") && !strings.HasPrefix(value, "rdma_") {
			others = append(others, setting)
			continue
		}
		f, err := parse(value, device)
		if err != nil {
			return nil, "", fmt.Errorf("%q: %w", strings.TrimSpace(setting), err)
		}
		faults = append(faults, f)
	}
	return faults, strings.Join(others, ","), nil
}

func parse(value string, device int) (Fault, error) {
	call, rest, _ := strings.Cut(value, ":")
	count, errno, _ := strings.Cut(rest, ":")
	nth, err := strconv.Atoi(strings.TrimSpace(count))
	f := Fault{strings.TrimSpace(call), nth, cmp.Or(strings.ToUpper(strings.TrimSpace(errno)), "ENOMEM"), device}
	switch {
	case instead[f.call] != "":
		return f, fmt.Errorf("that call cannot be made to fail by itself; use fail=%s:%d", instead[f.call], max(nth, 1))
	case !slices.Contains(Calls, f.call):
		library, _, _ := strings.Cut(f.call, "_")
		same := slices.DeleteFunc(slices.Clone(Calls), func(c string) bool { return !strings.HasPrefix(c, library) })
		return f, fmt.Errorf("that is not a call that can be made to fail; %s", spelling.Suggest(f.call, same))
	case err != nil || nth < 1:
		return f, fmt.Errorf("calls are counted from 1, as in fail=%s:1", f.call)
	case errnos[f.errno] == 0:
		return f, fmt.Errorf("that is not an errno for a call to fail with; %s", spelling.Suggest(f.errno, slices.Sorted(maps.Keys(errnos))))
	case device != AnyDevice && strings.HasPrefix(f.call, "rdma_"):
		return f, errors.New("the connection manager serves all the devices; leave out the device's name")
	}
	return f, nil
}

// A Set is the faults that wait for their calls. The zero Set has none, and so has a nil one.
type Set struct {
	mu      sync.Mutex
	waiting []countdown
}

type countdown struct {
	Fault
	left int
}

// Add adds faults, whose counts start now.
func (s *Set) Add(faults ...Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range faults {
		s.waiting = append(s.waiting, countdown{f, f.nth})
	}
}

// Clear ends them all.
func (s *Set) Clear() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting = nil
}

// Count counts a call on a device, and returns the Fault that it is to fail with, or nil.
func (s *Set) Count(call string, device int) (err error) {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range s.waiting {
		if c := &s.waiting[i]; c.call == call && (c.device == AnyDevice || c.device == device) {
			c.left--
			if c.left == 0 {
				err = c.Fault
			}
		}
	}
	s.waiting = slices.DeleteFunc(s.waiting, func(c countdown) bool { return c.left == 0 })
	return err
}

// Unused describes each fault that still waits.
func (s *Set) Unused() (lines []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.waiting {
		lines = append(lines, fmt.Sprintf("%s (calls counted: %d)", c.String(), c.nth-c.left))
	}
	return lines
}

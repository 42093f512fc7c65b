//go:build linux && (amd64 || arm64)

package process

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// PID returns the ID of the thread's process, or 0 if it is gone.
func (t Thread) PID() int { return int(t.readFields("status").number("Tgid", 10)) }

// Parent returns the ID of the parent process, or 0 if the thread is gone or has none.
func (t Thread) Parent() int { return int(t.readFields("status").number("PPid", 10)) }

// Credentials returns a text that changes with the thread's user, groups and capabilities.
func (t Thread) Credentials() string {
	status := t.readFields("status")
	var all strings.Builder
	for _, name := range []string{"Uid", "Gid", "Groups", "CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"} {
		all.WriteString(status.text(name) + "\n")
	}
	return all.String()
}

// Name returns the thread's name as ps shows it, or "" if it is gone.
func (t Thread) Name() string { return strings.TrimSuffix(string(t.readFields("comm")), "\n") }

// All returns the ID of every process.
func All() []int {
	return slices.DeleteFunc(numbersIn("/proc"), func(pid int) bool { return pid == 0 })
}

// siblings returns all the threads of the thread's process.
func (t Thread) siblings() (threads []Thread) {
	for _, id := range numbersIn(t.path("task")) {
		threads = append(threads, Thread(id))
	}
	return threads
}

// Alone reports whether the thread is the only one of its process.
func (t Thread) Alone() bool { return len(t.siblings()) == 1 }

// Gone reports whether the thread has ended, or is so far on the way that it has let go of its memory.
func (t Thread) Gone() bool {
	var b [1]byte
	_, err := unix.ProcessVMReadv(int(t), []unix.Iovec{{Base: &b[0], Len: 1}}, []unix.RemoteIovec{{Len: 1}}, 0)
	return err == unix.ESRCH
}

// Ended reports whether all the threads of a process are gone.
func Ended(pid int) bool {
	return Thread(pid).Gone() && !slices.ContainsFunc(Thread(pid).siblings(), func(t Thread) bool { return !t.Gone() })
}

// In reports whether a process has the thread.
func (t Thread) In(pid int) bool {
	err := unix.Tgkill(pid, int(t), 0)
	return err == nil || err == unix.EPERM
}

// ThreadOf returns the thread of a process that calls itself id. In another PID
// namespace that is not our name for it. Whatever id is, the result belongs to the process.
func ThreadOf(pid, id int) Thread {
	if Thread(id).In(pid) {
		return Thread(id)
	}
	threads := Thread(pid).siblings()
	if i := slices.IndexFunc(threads, func(t Thread) bool {
		return strings.HasSuffix(t.readFields("status").text("NSpid"), "\t"+strconv.Itoa(id))
	}); i >= 0 {
		return threads[i]
	}
	return Thread(pid)
}

// IsDescendant reports whether this process is an ancestor of another. It must be
// a subreaper, so that the line is never broken.
func IsDescendant(pid int) bool {
	self := os.Getpid()
	// An ancestor may end as we climb, which leaves its children to one further up.
	for range 100 {
		for ancestor := pid; ; {
			status := Thread(ancestor).readFields("status")
			if status == "" && ancestor != pid {
				break
			}
			ancestor = int(status.number("PPid", 10))
			if ancestor == self || ancestor == 0 {
				return ancestor == self
			}
		}
	}
	return false
}

// Interrupted reports whether a thread that waits for the answer to a seccomp
// notification has a signal to handle, or must stop with its process.
//
// Linux wakes such a thread as it would any other, and on finding that the call has
// been received, puts it to sleep again where only SIGKILL reaches it. That shows as state D.
func (t Thread) Interrupted() bool {
	status := t.readFields("status")
	if !strings.HasPrefix(status.text("State"), "D") {
		return false
	}
	pending := (status.number("SigPnd", 16) | status.number("ShdPnd", 16)) &^ status.number("SigBlk", 16)
	return pending != 0 || status.number("TracerPid", 10) != 0 || slices.ContainsFunc(t.siblings(), Thread.Stopped)
}

// Stopped reports whether a signal has stopped the thread.
func (t Thread) Stopped() bool { return strings.HasPrefix(t.readFields("status").text("State"), "T") }

//go:build linux && (amd64 || arm64)

package process

import (
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Mapped reports whether the whole range can be read, and written if write is set.
// That is not so of a mapping past the end of its file.
func (t Thread) Mapped(addr, length uint64, write bool) bool {
	end := addr + length
	maps, err := os.Open(t.path("maps"))
	if err != nil {
		return false
	}
	defer maps.Close()
	mapped, supported := t.queryMaps(int(maps.Fd()), addr, end, write)
	if !supported {
		mapped = t.scanMaps(addr, end, write)
	}
	return mapped && end >= addr
}

// queryMaps asks about each mapping of the range, which Linux allows from 6.11 on.
func (t Thread) queryMaps(maps int, addr, end uint64, write bool) (mapped, supported bool) {
	const procmapQuery, readable, writable = 0xc0686611, 1, 2
	for addr < end {
		query := struct { // procmap_query
			size, flags, addr, start, end uint64
			_                             [3]uint64
			inode                         uint64
			_                             [4]uint64
		}{flags: readable, addr: addr}
		query.size = uint64(unsafe.Sizeof(query))
		if write {
			query.flags |= writable
		}
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(maps), procmapQuery, uintptr(unsafe.Pointer(&query))); errno != 0 {
			return false, errno == unix.ENOENT
		}
		addr = query.end
		if t.passesEndOfFile(query.inode != 0, min(addr, end)) {
			return false, true
		}
	}
	return true, true
}

// scanMaps reads the list of mappings as far as the range.
func (t Thread) scanMaps(addr, end uint64, write bool) bool {
	for m := range Mappings(int(t)) {
		if m.End <= addr {
			continue
		}
		permitted := m.Mode[0] == 'r' && (!write || m.Mode[1] == 'w')
		if addr >= end || m.Start > addr || !permitted || t.passesEndOfFile(m.Inode != "0", min(m.End, end)) {
			break
		}
		addr = m.End
	}
	return addr >= end
}

// SegmentEnd returns the end of the System V segment that is attached at addr, or else addr.
func (t Thread) SegmentEnd(addr uint64) (end uint64) {
	end = addr
	for m := range Mappings(int(t)) {
		if strings.HasPrefix(m.Path, "/SYSV") && m.Start-m.Offset == addr {
			end = m.End
		}
	}
	return end
}

// passesEndOfFile reports whether a file's mapping has no data behind it just before end.
func (t Thread) passesEndOfFile(isFile bool, end uint64) bool {
	return isFile && t.Read(end-1, make([]byte, 1)) != nil
}

package process

import (
	"bufio"
	"fmt"
	"iter"
	"os"
	"strconv"
	"strings"
)

// A Mapping is a line of /proc/PID/maps, such as "7f30c000-7f30e000 r-xp 00002000 fe:00 1234   /lib/libc.so.6".
type Mapping struct {
	Start, End, Offset uint64
	Mode               string
	MappedFile
}

// A MappedFile identifies what is behind a mapping.
type MappedFile struct{ Device, Inode, Path string }

// Mappings yields those of a thread, in rising order. A thread that is gone has none.
func Mappings(thread int) iter.Seq[Mapping] {
	hex := func(digits string) uint64 {
		n, _ := strconv.ParseUint(digits, 16, 64)
		return n
	}
	return func(yield func(Mapping) bool) {
		file, _ := os.Open(fmt.Sprintf("/proc/%d/maps", thread)) // a nil file has no lines
		defer file.Close()
		for lines := bufio.NewScanner(file); lines.Scan(); {
			fields := strings.SplitN(lines.Text()+" ", " ", 6)
			start, end, _ := strings.Cut(fields[0], "-")
			if len(fields) < 6 || !yield(Mapping{hex(start), hex(end), hex(fields[2]), fields[1], MappedFile{fields[3], fields[4], strings.TrimSpace(fields[5])}}) {
				return
			}
		}
	}
}

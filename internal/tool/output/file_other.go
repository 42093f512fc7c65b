//go:build !unix

package output

import "os"

// Windows has no /dev/stdout, and removes no file that is open. Close finds out about a second writer.

func inherited(string) *os.File { return nil }
func claim(*os.File) bool       { return true }
func nameless(os.FileInfo) bool { return false }

package main

import "os"

// An outputFile is the file of a flag such as --pcap. It is emptied only at the first write, so a failed start loses nothing.
type outputFile struct {
	truncatingWriter
	existed bool
}

func openOutputFile(flag, name string) (*outputFile, error) {
	_, statErr := os.Stat(name)
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return nil, usageErrorf("%s: %w; give a file in a folder that you can write to", flag, err)
	}
	return &outputFile{truncatingWriter{file: file}, statErr == nil}, nil
}

func (c *outputFile) Close() error { return c.file.Close() }

// isSame reports whether two flags would write over each other.
func (c *outputFile) isSame(other *outputFile) bool {
	own, _ := c.file.Stat()
	theirs, _ := other.file.Stat()
	return os.SameFile(own, theirs) && own.Mode().IsRegular()
}

// discard leaves things as they were before the file was opened.
func (c *outputFile) discard() {
	if c.Close() == nil && !c.existed {
		_ = os.Remove(c.file.Name())
	}
}

// A truncatingWriter empties its file at the first write.
type truncatingWriter struct {
	file    *os.File
	started bool
}

func (w *truncatingWriter) Write(b []byte) (int, error) {
	if !w.started {
		w.started = true
		_ = w.file.Truncate(0) // a pipe cannot be, and need not be
	}
	return w.file.Write(b)
}

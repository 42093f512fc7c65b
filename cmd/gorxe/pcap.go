package main

import "os"

// A captureFile is the file of --pcap. It is emptied only at the first write, so a failed start loses no earlier capture.
type captureFile struct {
	truncatingWriter
	existed bool
}

func openCaptureFile(name string) (*captureFile, error) {
	_, statErr := os.Stat(name)
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return nil, usageErrorf("--pcap: %w; give a file in a folder that you can write to", err)
	}
	return &captureFile{truncatingWriter{file: file}, statErr == nil}, nil
}

func (c *captureFile) Close() error { return c.file.Close() }

// discard leaves things as they were before the file was opened.
func (c *captureFile) discard() {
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

//go:build linux && (amd64 || arm64)

package ucma

import "github.com/gorxe/gorxe/internal/provider/abi"

// This file is where the checker gets to see each command.

type watchedDevice struct{}

func (r *request) runWatched(_ abi.CMCommand, command func(*request, []byte) error, in []byte) error {
	return command(r, in)
}

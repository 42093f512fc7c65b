//go:build linux && (amd64 || arm64)

package uverbs

// serveBoard answers the doorbells on the board until the host closes.
func (h *Host) serveBoard() {
	board := h.doorbells.board
	for !h.closed.Load() {
		if board.Answer() {
			h.doorbells.ringPosted()
		} else {
			board.Sleep()
		}
	}
}

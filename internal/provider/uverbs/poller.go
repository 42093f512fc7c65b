//go:build linux && (amd64 || arm64)

package uverbs

// serveBoard answers the doorbells on the board until the device closes.
func (d *Device) serveBoard() {
	board := d.doorbells.board
	for !d.closed.Load() {
		if board.Answer() {
			d.doorbells.ringPosted()
		} else {
			board.Sleep()
		}
	}
}

//go:build !amd64

package icrc

func addBlocks(crc uint32, b []byte) uint32 { return addBlocksPortably(crc, b) }

//go:build !amd64

package icrc

func addPacket(crc uint32, b []byte) uint32 { return addPacketPortably(crc, b) }

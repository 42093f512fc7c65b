package packet

import (
	"encoding/binary"
	"errors"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
)

// Decoding errors are sentinels, so that a flood of junk makes no garbage.
var (
	ErrTruncated = errors.New("packet: too short for its headers, padding and ICRC")
	ErrNotRoCE   = errors.New("packet: not an unfragmented UDP datagram to port 4791 behind a plain IP header")
)

// BTH is the Base Transport Header, which starts every packet. As a layer it
// also owns the packet's trailer: the padding and the ICRC.
type BTH struct {
	layerBytes
	Opcode    Opcode
	Solicited bool  // the receiver should be woken for this message
	MigReq    bool  // path migration state; hardware sets it, rxe does not
	PadCount  uint8 // bytes added to the payload to reach a multiple of four
	Version   uint8 // always 0
	PKey      PKey
	FECN      bool
	BECN      bool
	Reserved4 uint8 // the low six bits of byte 4
	DestQP    QPN
	AckReq    bool  // the responder must acknowledge this packet
	Reserved8 uint8 // the low seven bits of byte 8
	PSN       PSN

	ICRC uint32

	pad      [3]byte // as received, so that serializing gives the same bytes
	envelope *Envelope
}

// LayerType returns LayerTypeBTH.
func (h *BTH) LayerType() gopacket.LayerType { return LayerTypeBTH }

// DecodeFromBytes decodes a whole UDP payload, from BTH to ICRC.
func (h *BTH) DecodeFromBytes(b []byte, df gopacket.DecodeFeedback) error {
	if len(b) < BTHLen+ICRCLen {
		return truncated(df)
	}
	h.decode(b)
	icrcAt := len(b) - ICRCLen
	padAt := icrcAt - int(h.PadCount)
	if padAt < BTHLen {
		return truncated(df)
	}
	if h.PadCount > 0 {
		copy(h.pad[:], b[padAt:icrcAt])
	}
	h.ICRC = binary.LittleEndian.Uint32(b[icrcAt:])
	h.split(b[:padAt], BTHLen)
	return nil
}

func (h *BTH) decode(b []byte) {
	_ = b[BTHLen-1]
	h.Opcode = Opcode(b[0])
	h.Solicited = b[1]&0x80 != 0
	h.MigReq = b[1]&0x40 != 0
	h.PadCount = b[1] >> 4 & 3
	h.Version = b[1] & 0x0f
	h.PKey = PKey(be.Uint16(b[2:]))
	h.FECN = b[4]&0x80 != 0
	h.BECN = b[4]&0x40 != 0
	h.Reserved4 = b[4] & 0x3f
	h.DestQP = QPN(be.Uint32(b[4:]) & mask24)
	h.AckReq = b[8]&0x80 != 0
	h.Reserved8 = b[8] & 0x7f
	h.PSN = PSN(be.Uint32(b[8:]) & mask24)
}

func (h *BTH) encode(b []byte) {
	_ = b[BTHLen-1]
	b[0] = byte(h.Opcode)
	b[1] = bit(h.Solicited, 0x80) | bit(h.MigReq, 0x40) | h.PadCount&3<<4 | h.Version&0x0f
	be.PutUint16(b[2:], uint16(h.PKey))
	put8and24(b[4:], bit(h.FECN, 0x80)|bit(h.BECN, 0x40)|h.Reserved4&0x3f, uint32(h.DestQP))
	put8and24(b[8:], bit(h.AckReq, 0x80)|h.Reserved8&0x7f, uint32(h.PSN))
}

// SetOuterLayersForICRC names the IPv4 or IPv6 layer and the UDP layer that will
// carry h. SerializeTo needs them when it is asked to compute checksums.
func (h *BTH) SetOuterLayersForICRC(network gopacket.NetworkLayer, udp *layers.UDP) error {
	envelope, err := envelopeOfLayers(network, udp)
	if err == nil {
		h.envelope = &envelope
	}
	return err
}

// SerializeTo wraps what is in b with the header and the trailer. FixLengths
// sets PadCount, and ComputeChecksums sets ICRC.
func (h *BTH) SerializeTo(b gopacket.SerializeBuffer, opts gopacket.SerializeOptions) error {
	if opts.ComputeChecksums && h.envelope == nil {
		return errors.New("packet: the ICRC covers the IP and UDP headers; call SetOuterLayersForICRC first")
	}
	if opts.FixLengths {
		h.PadCount = uint8(PadLen(len(b.Bytes())))
	}
	header, err := b.PrependBytes(BTHLen)
	if err != nil {
		return err
	}
	h.encode(header)
	padLen := int(h.PadCount & 3)
	trailer, err := b.AppendBytes(padLen + ICRCLen)
	if err != nil {
		return err
	}
	copy(trailer, h.pad[:padLen])
	if opts.ComputeChecksums {
		h.ICRC = h.envelope.ICRC(b.Bytes())
	}
	binary.LittleEndian.PutUint32(trailer[padLen:], h.ICRC)
	return nil
}

var be = binary.BigEndian

func bit(set bool, mask byte) byte {
	if set {
		return mask
	}
	return 0
}

func put8and24(b []byte, high byte, low uint32) { be.PutUint32(b, uint32(high)<<24|low&mask24) }

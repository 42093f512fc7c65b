package packet

import (
	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
)

// The gopacket layer types. Their numbers start at the UDP port's.
var (
	LayerTypeBTH          = registerLayer(0, "BTH", gopacket.DecodeFunc(decodeLayers))
	LayerTypeDETH         = registerExtension(1, "DETH", HasDETH)
	LayerTypeFETH         = registerExtension(2, "FETH", HasFETH)
	LayerTypeRETH         = registerExtension(3, "RETH", HasRETH)
	LayerTypeAtomicETH    = registerExtension(4, "AtomicETH", HasAtomicETH)
	LayerTypeAETH         = registerExtension(5, "AETH", HasAETH)
	LayerTypeAtomicAckETH = registerExtension(6, "AtomicAckETH", HasAtomicAckETH)
	LayerTypeImmDt        = registerExtension(7, "ImmDt", HasImmDt)
	LayerTypeIETH         = registerExtension(8, "IETH", HasIETH)
	LayerTypeCNP          = registerExtension(9, "CNP", HasCNP)
)

func init() { layers.RegisterUDPPortLayerType(Port, LayerTypeBTH) }

func registerLayer(index int, name string, decoder gopacket.Decoder) gopacket.LayerType {
	return gopacket.RegisterLayerType(Port+index, gopacket.LayerTypeMetadata{Name: name, Decoder: decoder})
}

// registerExtension registers a header on its own. Only the opcode says what
// follows it, so without a BTH the rest counts as payload.
func registerExtension(index int, name string, part Parts) gopacket.LayerType {
	return registerLayer(index, name, gopacket.DecodeFunc(func(b []byte, builder gopacket.PacketBuilder) error {
		return addExtensions(new(Packet), part, b, builder)
	}))
}

func decodeLayers(b []byte, builder gopacket.PacketBuilder) error {
	p := new(Packet)
	if err := p.BTH.DecodeFromBytes(b, builder); err != nil {
		return err
	}
	builder.AddLayer(&p.BTH)
	return addExtensions(p, p.Opcode.extensions(), p.BTH.LayerPayload(), builder)
}

func addExtensions(p *Packet, parts Parts, b []byte, builder gopacket.PacketBuilder) error {
	for ; parts != 0; parts &= parts - 1 {
		h := p.extension(parts)
		if err := h.DecodeFromBytes(b, builder); err != nil {
			return err
		}
		builder.AddLayer(h)
		b = h.LayerPayload()
	}
	return builder.NextDecoder(gopacket.LayerTypePayload)
}

// layerBytes remembers where a decoded header lay in its packet.
type layerBytes struct{ contents, payload []byte }

// LayerContents returns the header's bytes.
func (l *layerBytes) LayerContents() []byte { return l.contents }

// LayerPayload returns what follows the header, without padding and ICRC.
func (l *layerBytes) LayerPayload() []byte { return l.payload }

func (l *layerBytes) split(b []byte, at int) {
	l.contents = b[:at]
	l.payload = b[at:]
}

// An extension is one of the fixed-length headers that follow a BTH.
type extension interface {
	gopacket.Layer
	DecodeFromBytes(b []byte, df gopacket.DecodeFeedback) error
	length() int
	decode(b []byte)
	encode(b []byte)
	split(b []byte, at int)
}

func decodeExtension(h extension, b []byte, df gopacket.DecodeFeedback) error {
	n := h.length()
	if len(b) < n {
		return truncated(df)
	}
	h.decode(b)
	h.split(b, n)
	return nil
}

func prepend(h extension, b gopacket.SerializeBuffer) error {
	header, err := b.PrependBytes(h.length())
	if err == nil {
		h.encode(header)
	}
	return err
}

func truncated(df gopacket.DecodeFeedback) error {
	df.SetTruncated()
	return ErrTruncated
}

package anatomy

import (
	"bytes"
	"fmt"
	"reflect"

	"github.com/gorxe/gorxe/packet"
	"github.com/gorxe/gorxe/packet/mad"
)

// cmHeader lists the fields of a connection manager's message, if the payload is one. They have no Bits.
func cmHeader(payload []byte) (h Header, ok bool) {
	m, err := mad.Parse(payload)
	if err != nil {
		return h, false
	}
	h = Header{Name: "CM " + m.Message.Attribute().String(), Title: "a connection manager's message"}
	h.Fields = append(h.Fields, Field{Name: "TransactionID", Value: fmt.Sprintf("%#x", m.TransactionID)})
	h.addValues("", reflect.ValueOf(m.Message).Elem())
	return h, true
}

func (h *Header) addValues(prefix string, message reflect.Value) {
	for i := range message.NumField() {
		name := prefix + message.Type().Field(i).Name
		value := message.Field(i)
		text := fmt.Sprint(value)
		switch v := value.Interface().(type) {
		case mad.Path:
			if !value.IsZero() {
				h.addValues(name+".", value)
			}
			continue
		case mad.Timeout:
			text = fmt.Sprintf("%d (%v)", uint8(v), v.Duration())
		case mad.MTU:
			text = fmt.Sprint(v.Bytes())
		case uint64, packet.PKey, packet.QKey:
			text = fmt.Sprintf("%#x", v)
		}
		if value.Kind() == reflect.Array {
			text = fmt.Sprintf("% x", bytes.TrimRight(value.Bytes(), "\x00"))
		}
		h.Fields = append(h.Fields, Field{Name: name, Value: text})
	}
}

package wire

// CongestionMapSize is the length of the message that carries a [CongestionMap].
const CongestionMapSize = 8192

// CongestionMap has a bit for each port of an address, set while its socket wants no more.
type CongestionMap [CongestionMapSize]byte

// Has reports whether port is congested.
func (m *CongestionMap) Has(port uint16) bool { return m[port/8]&(1<<(port%8)) != 0 }

// Set says whether port is congested.
func (m *CongestionMap) Set(port uint16, congested bool) {
	m[port/8] &^= 1 << (port % 8)
	if congested {
		m[port/8] |= 1 << (port % 8)
	}
}

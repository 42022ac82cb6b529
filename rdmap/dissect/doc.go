// Package dissect reads iWARP and RoCE v2 out of captured packets.
//
// [Decode] turns a whole capture into messages, problems and a summary of each
// connection. It finds iWARP on any port, reassembles TCP, checks CRCs, markers
// and the order of messages, and takes up the stream again after a gap. It
// cannot check what only an endpoint knows: STags, bounds and posted receives.
//
// It finds RoCE v2 on UDP port 4791, joins packets into messages, checks ICRCs
// and follows PSNs. A packet does not name the QP that sent it, so a summary is
// of a path: all that passes between two IP addresses.
//
// [MPA], [DDP] and [RDMAP] are gopacket layers, for programs that look at one
// packet at a time.
//
// For iWARP, both stand on the parsers of packages mpa, ddp and rdmap
// (RFC 5044 and 6581, RFC 5041, RFC 5040 and 7306).
package dissect

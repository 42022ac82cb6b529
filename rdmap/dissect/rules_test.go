package dissect

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	wt "github.com/goiwarp/iwarp/internal/wiretest"
)

// frames is a setup whose Request and Reply differ in their enhanced words.
func frames(request, reply uint32) *talk {
	return dial(1000).
		raw(client, wt.Setup(wt.RequestKey, wt.S, 2, wt.Word(request, 1, 1))).
		raw(server, wt.Setup(wt.ReplyKey, wt.S, 2, wt.Word(reply, 1, 1)))
}

// withIRD is a connection past its Write RTR.
func withIRD(ird int) *talk {
	return connect(wt.S, wt.Word(wt.PeerToPeer|wt.WriteRTR, ird, ird)).send(client, wt.Write(here, nil))
}

func reads(n uint32) (ulpdus [][]byte) {
	for msn := range n {
		ulpdus = append(ulpdus, wt.ReadRequest(msn+1, here, 1, there))
	}
	return ulpdus
}

func TestNotesViolationsAndProblems(t *testing.T) {
	const p2p = wt.PeerToPeer
	request, reply := wt.Setup(wt.RequestKey, 0, 1), wt.Setup(wt.ReplyKey, 0, 1)
	one, two := wt.Send(1, []byte("hello")), wt.Send(2, nil)
	framed := new(wt.Stream{CRC: true}).Frame(one, two) // the pad and CRC of the first are [25:32]
	marked := new(wt.Stream{Markers: true}).Frame(wt.Send(1, make([]byte, 600)), two)
	halves, writes := wt.Split(one, 3), wt.Split(wt.Write(here, []byte("hello")), 3)
	terminate := wt.Terminate(wt.Code{2, 0, 2}, nil, wt.EchoNone)

	for name, c := range map[string]struct {
		talk *talk
		want string
	}{
		"no RTR":               {frames(0, 0), "mpa_request+no_rtr"},
		"only a Send RTR":      {frames(p2p|wt.SendRTR, p2p|wt.SendRTR).send(client, wt.Send(1, nil)), "mpa_request+no_rtr send1"},
		"no common RTR":        {frames(p2p|wt.ReadRTR, p2p|wt.WriteRTR).send(client, terminate), "mpa_reply+rtr_mismatch terminate1"},
		"RTR declined":         {frames(p2p|wt.ReadRTR, 0).send(client, one), "mpa_reply+rtr_mismatch send1"},
		"255 private bytes":    {dial(1000).raw(client, wt.Setup(wt.RequestKey, 0, 1, make([]byte, 255))), ""},
		"256 private bytes":    {dial(1000).raw(client, wt.Setup(wt.RequestKey, 0, 1, make([]byte, 256))), "mpa_request+long_private_data"},
		"split Request":        {dial(1000).raw(client, request[:3], request[3:]), "mpa_request+split_frame"},
		"FPDU behind Reply":    {dial(1000).raw(client, request).raw(server, slices.Concat(reply, framed)), "mpa_reply+data_behind_frame send1+responder_first send2"},
		"cut before the pad":   {connect(wt.C).raw(client, framed[:25], framed[25:32], framed[32:]), "send1 send2"},
		"cut in the pad":       {connect(wt.C).raw(client, framed[:26], framed[26:]), "send1+cut_in_crc send2"},
		"cut in the CRC":       {connect(wt.C).raw(client, framed[:31], framed[31:]), "send1+cut_in_crc send2"},
		"cut, but CRCs off":    {connect(0).raw(client, framed[:31], framed[31:]), "send1 send2"},
		"two untagged mixed":   {connect(0).send(client, halves[0], reads(1)[0], halves[1]), "read_request1+interleaved send1"},
		"tagged amid untagged": {connect(0).send(client, halves[0], writes[0], halves[1], writes[1]), "send1 write"},
		"siw's Terminate":      {connect(0).send(client, wt.ULPDU("siw Terminate no buffer")), "terminate1+siw_terminate"},
		"beyond the IRD": {withIRD(3).send(client, reads(5)...), "write read_request1 read_request2 read_request3 read_request4+rounded_ird " +
			"read_request5(5 requests outstanding, but the peer's IRD is 3)"},
		"IRD not negotiated": {withIRD(wt.Fixed).send(client, reads(2)...), "write read_request1 read_request2"},

		"revision 0":        {dial(1000).raw(client, wt.Setup(wt.RequestKey, 0, 0)), "mpa_request(MPA revision 0 is neither 1 nor 2)"},
		"revision raised":   {dial(1000).raw(client, request).raw(server, wt.Setup(wt.ReplyKey, 0, 2)), "mpa_reply(a Reply of revision 2 answers a Request of revision 1)"},
		"S dropped":         {dial(1000).raw(client, wt.Setup(wt.RequestKey, wt.S, 2, wt.Word(p2p|wt.ReadRTR, 1, 1))).raw(server, wt.Setup(wt.ReplyKey, 0, 2)), "mpa_reply(only one of the Request and the Reply has IRD and ORD)"},
		"RTR imposed":       {frames(0, p2p|wt.ReadRTR), "mpa_request+no_rtr mpa_reply(the Reply wants an RTR, but the Request is not for the peer-to-peer model)"},
		"two Requests":      {dial(1000).raw(client, request).raw(server, request), "mpa_request(both sides act as initiator, or both as responder)"},
		"only a Reply":      {dial(1000).raw(server, reply), "mpa_reply(a Reply comes before any Request)"},
		"before the Reply":  {dial(1000).raw(client, request).send(client, one), "send1(it comes before the Reply)"},
		"after a rejection": {connect(wt.R).send(client, one), "send1(it follows a rejection)"},
		"wrong RTR":         {frames(p2p|wt.ReadRTR, p2p|wt.ReadRTR).send(client, wt.Write(here, nil)), "write+rtr_mismatch(the first message must be the RTR that the Reply wants, an empty read)"},
		"MSN skipped":       {connect(0).send(client, two, wt.Send(3, nil)), "send2(MSN 1 is due) send3"},
		"MO skipped":        {connect(0).send(client, halves[1]), "send1(its segment at offset 3 leaves a gap, overlaps or ends beyond 4 GiB)"},
		"after Terminate":   {connect(0).send(client, terminate, one), "terminate1 send1(it follows its sender's Terminate)"},
		"unasked response":  {connect(0).send(client, wt.ReadResponse(here, nil)), "read_response(it answers no request)"},
		"wrong sink":        {connect(0).send(client, reads(1)...).send(server, wt.ReadResponse(there, []byte{1})), "read_request1 read_response(the request was for 1 byte to 0x1000 (STag 0x11))"},
		"wrong response":    {connect(0).send(client, reads(1)...).send(server, wt.AtomicResponse(1, 1, 0)), "read_request1 atomic_response1(the oldest request is of the other kind)"},
		"wrong atomic ID":   {connect(0).send(client, wt.FetchAdd(1, 7, here, 1, 0)).send(server, wt.AtomicResponse(1, 8, 0)), "atomic_request1 atomic_response1(request 7 is due)"},
		"unaligned atomic":  {connect(0).send(client, wt.FetchAdd(1, 7, here.Add(4), 1, 0)), "atomic_request1(its target is not aligned to 8 bytes)"},
		"undefined atomic":  {connect(0).send(client, wt.With(wt.FetchAdd(1, 7, here, 1, 0), 21, 1)), "atomic_request1(the operation is undefined)"},

		"bad payload":       {connect(wt.C).raw(client, wt.With(framed, 20, 'j')), "!bad_crc send1 send2"},
		"bad MSN and CRC":   {connect(wt.C).raw(client, wt.With(framed, 15, 9)), "!bad_crc send9 send2"},
		"bad header":        {connect(wt.C).raw(client, wt.With(framed, 2, 0xFF)), "!bad_crc send2"},
		"bad length":        {connect(wt.C).raw(client, wt.With(framed, 0, 0x7F)), "!incomplete send2"},
		"bad marker":        {connect(wt.M).raw(client, wt.With(marked, 514, 0)), "mpa_request+markers mpa_reply+markers !bad_marker send1 send2"},
		"bad opcode":        {connect(wt.C).send(client, wt.With(one, 1, 0x4F), two), "!malformed send2"},
		"bad queue, no CRC": {connect(0).send(client, wt.With(one, 9, 7), two), "!malformed send2"},
		"short ULPDU":       {connect(wt.C).send(client, one[:9], two), "!malformed send2"},
		"short body":        {connect(0).send(client, reads(1)[0][:30]), "read_request1 !malformed"},
		"huge body":         {connect(0).send(client, append(reads(1)[0], make([]byte, 300)...)), "read_request1 !malformed"},
		"too much private":  {dial(1000).raw(client, wt.Setup(wt.RequestKey, 0, 1, make([]byte, 513))), "!malformed"},
		"not an MPA server": {dial(1000).raw(client, request).raw(server, []byte("HTTP/1.1 400 Bad Request")), "!malformed"},
		"TO jumps":          {connect(0).send(client, writes[0], wt.Write(there, []byte{1})), "!incomplete write"},
		"FIN in a Request":  {dial(1000).raw(client, request[:18]).close(), "!incomplete"},
		"FIN in an FPDU":    {connect(wt.C).raw(client, framed[:40]).close(), "send1 !incomplete"},
		"FIN in a message":  {connect(0).send(client, halves[0]).close(), "!incomplete"},
	} {
		assert.Equal(t, c.want, c.talk.decode(t).outline(), name)
	}
}

func TestSummaryNamesIncompatibilities(t *testing.T) {
	framed := new(wt.Stream{CRC: true}).Frame(wt.More(wt.Send(1, nil)))
	for words, file := range map[string][]byte{
		"an Intel adapter (irdma) needs one":  fixture(t, "siw/rping.pcap"),
		"in siw's layout":                     fixture(t, "siw/terminate.pcap"),
		"disagree on the kind of RTR":         pcap(frames(wt.PeerToPeer|wt.ReadRTR, wt.PeerToPeer|wt.WriteRTR).packets, 0),
		"siw then sees a false CRC error and": pcap(connect(wt.C).raw(client, framed[:22], framed[22:]).packets, 0),
	} {
		assert.Contains(t, decode(t, file).summaries[0].String(), words)
	}
}

package emul_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goiwarp/iwarp/emul"
	"github.com/goiwarp/iwarp/verbs"
)

type logBook struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBook) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBook) logger(level slog.Level) *slog.Logger {
	return slog.New(slog.NewTextHandler(b, &slog.HandlerOptions{Level: level}))
}

// lines gives what follows the QP in each line that has a level and message.
func (b *logBook) lines(level, msg string) (found []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	re := regexp.MustCompile(`level=` + level + ` msg="?` + msg + `"? device=emul0 qp=\d+ ?(.*)`)
	for _, match := range re.FindAllStringSubmatch(b.text.String(), -1) {
		if !strings.HasPrefix(match[1], "op=Write bytes=0 ") { // a nudge
			found = append(found, match[1])
		}
	}
	return found
}

func TestLogTracesEachMessageOnceAtEachEnd(t *testing.T) {
	onTCPEachCRC(t, func(t *testing.T, cfg emul.Config) {
		var book logBook
		cfg.Logger = book.logger(slog.LevelDebug)
		p := watchedPair(t, cfg)
		target := doEachKind(t, p, 1<<20)
		sent := book.lines("DEBUG", "send")
		require.Len(t, sent, 9)
		assert.Equal(t, fmt.Sprintf("op=Write bytes=1048576 stag=%#x to=%#x", uint32(target.RKey), uint64(target.Addr)), sent[2])
		assert.Equal(t, "op=Send bytes=5 msn=3", sent[8])
		assert.Equal(t, sent, book.lines("DEBUG", "receive"))
	})
}

func TestLogLevels(t *testing.T) {
	onTCP(t, func(t *testing.T, cfg emul.Config) {
		var book logBook
		cfg.Logger, cfg.CRC = book.logger(slog.LevelInfo), emul.CRCOn
		p := watchedPair(t, cfg)
		assert.Contains(t, strings.Join(book.lines("INFO", "connected"), "\n"), fmt.Sprintf(
			"local=%v remote=%v initiator=true revision=1 crc=true", p.Client.Endpoint.LocalAddr(), p.Client.Endpoint.RemoteAddr()))
		require.NoError(t, p.Client.Close())
		<-p.Server.Endpoint.Done()
		assert.Len(t, book.lines("INFO", "disconnected"), 2)
		assert.Empty(t, book.lines("(?:DEBUG|WARN)", ".*"))

		var warnings logBook
		cfg.Logger = warnings.logger(slog.LevelWarn)
		p = watchedPair(t, cfg)
		source, err := p.Client.Alloc(8, 0)
		require.NoError(t, err)
		_, err = p.Client.QP.PostSend([]verbs.SendWR{{Op: verbs.OpWrite, SGL: []verbs.SGE{source.SGE()}}}) // to no region
		require.NoError(t, err)
		<-p.Client.Endpoint.Done()
		<-p.Server.Endpoint.Done()
		assert.ElementsMatch(t, []string{fmt.Sprintf("err=%q", p.Client.QP.Err()), fmt.Sprintf("err=%q", p.Server.QP.Err())},
			warnings.lines("WARN", "connection failed"))
		assert.Empty(t, warnings.lines("INFO", ".*"))
	})
}

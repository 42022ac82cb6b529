package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/goiwarp/iwarp/verbs"
)

// hostFiles is where a few of perftest's flags find what Linux tells of the machine.
var hostFiles = os.DirFS("/")

// parseCPUList reads a list such as "0-3,8".
func parseCPUList(text string) (cpus []int, err error) {
	for part := range strings.SplitSeq(text, ",") {
		ends, err := intValue{hi: 1023}.parseList(strings.Replace(part, "-", ",", 1))
		if err != nil || ends[0] > ends[len(ends)-1] {
			return nil, errors.New("it must be a list of processors from 0 to 1023, such as 0-3,8")
		}
		for cpu := ends[0]; cpu <= ends[len(ends)-1]; cpu++ {
			cpus = append(cpus, cpu)
		}
	}
	return cpus, nil
}

func nodeCPUs(files fs.FS, node int) ([]int, error) {
	list, err := fs.ReadFile(files, fmt.Sprintf("sys/devices/system/node/node%d/cpulist", node))
	if err != nil || strings.TrimSpace(string(list)) == "" {
		return nil, fmt.Errorf("this host has no NUMA node %d with processors", node)
	}
	return parseCPUList(string(list))
}

// cyclesPerMicrosecond is the first processor's clock rate, in MHz.
func cyclesPerMicrosecond(files fs.FS) (float64, error) {
	info, _ := fs.ReadFile(files, "proc/cpuinfo") // without it there is no match
	match := regexp.MustCompile(`(?m)^(?:cpu MHz|clock)\s*: ([1-9]\d*\.?\d*)`).FindSubmatch(info)
	if match == nil {
		return 0, errors.New("-C (--report-cycles) needs the processor's clock rate, which this host does not tell")
	}
	return strconv.ParseFloat(string(match[1]), 64)
}

// portCounters follows the counters of -W.
type portCounters struct {
	files  fs.FS
	folder string
	names  []string
	last   []uint64
}

func watchCounters(files fs.FS, device verbs.DeviceAttr, names []string) (*portCounters, error) {
	p := &portCounters{files, fmt.Sprintf("sys/class/infiniband/%s/ports/%d", device.Name, device.Port), names, make([]uint64, len(names))}
	return p, p.print(io.Discard)
}

// print gives each counter's change since the last call.
func (p *portCounters) print(w io.Writer) error {
	for i, name := range p.names {
		text, err := fs.ReadFile(p.files, path.Join(p.folder, name))
		value, notNumber := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
		if err != nil || notNumber != nil {
			return fmt.Errorf("-W (--report-counters): /%s has no counter %q", p.folder, name)
		}
		fmt.Fprintf(w, "\t%s=%d\n", printable(name), value-p.last[i])
		p.last[i] = value
	}
	fmt.Fprintln(w)
	return nil
}

package faults_test

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/verbena-rdma/verbena/faults"
	"github.com/verbena-rdma/verbena/verbs"
)

const everything = "loss=1%,duplicate=0.1%,reorder=12.5%,corrupt=0.01%,delay=2ms,jitter=500µs,seed=7"

func ExampleParse() {
	config, _ := faults.Parse("loss=1%, delay=2ms")
	fmt.Println(config.Loss, config.Delay)
	_, err := faults.Parse("loss=0.1")
	fmt.Println(err)
	// Output:
	// 0.01 2ms
	// faults: "loss=0.1": ambiguous without a percent sign: write 0.1% or 10%
}

func TestParse(t *testing.T) {
	all := faults.Config{Loss: 0.01, Duplicate: 0.001, Reorder: 0.125, Corrupt: 0.0001, Delay: 2 * time.Millisecond, Jitter: 500 * time.Microsecond, Seed: 7}
	if got := all.String(); got != everything {
		t.Errorf("String = %q", got)
	}
	some := faults.Config{Loss: 0.005, Delay: 2 * time.Millisecond}
	for text, want := range map[string]faults.Config{
		everything:                       all,
		"":                               {},
		" None ":                         {},
		"loss=0,delay=0":                 {},
		"loss=100%":                      {Loss: 1},
		" LOSS = 0.5 % , Delay = 2 MS ,": some,
		"delay=2000us loss=.5%":          some,
	} {
		if got, err := faults.Parse(text); got != want || err != nil {
			t.Errorf("Parse(%q) = %v, %v", text, got, err)
		}
	}
}

func TestParseNamesTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"loss=1":          "write 1% or 100%",
		"loss=5":          "as in 5%",
		"loss=101%":       "loss is 101%",
		"loss=-1%":        "percentage",
		"loss=nan%":       "percentage",
		"loss=0,5%":       "NAME=VALUE",
		"loss=1% 0%":      "NAME=VALUE",
		"loss":            "NAME=VALUE",
		"loss=":           "NAME=VALUE",
		"loss=1%,loss=2%": "twice",
		"drop=1%":         "there are loss,",
		"delay=2":         "unit",
		"delay=-2ms":      "from 0 to 1m0s",
		"jitter=1h":       "from 0 to 1m0s",
		"seed=-1":         "whole number",
	} {
		if _, err := faults.Parse(text); !errors.Is(err, verbs.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q): got %v, want %q", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(everything, 0.07)
	f.Add("loss = 1 % seed=1", math.NaN())
	f.Add("", math.SmallestNonzeroFloat64)
	f.Fuzz(func(t *testing.T, text string, rate float64) {
		parsed, _ := faults.Parse(text)
		if err := parsed.Validate(); err != nil {
			t.Fatal(err)
		}
		for _, config := range []faults.Config{parsed, {Corrupt: rate}} {
			again, err := faults.Parse(config.String())
			if config.Validate() == nil && (again != config || err != nil) {
				t.Errorf("%#v became %q and then %#v, %v", config, config, again, err)
			}
		}
		if math.IsNaN(rate) && (faults.Config{Loss: rate}).Validate() == nil {
			t.Error("NaN is valid")
		}
	})
}

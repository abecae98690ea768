package mandate

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// MaxAmount is the largest amount that JSON carries exactly to every reader.
const MaxAmount = 1<<53 - 1

// exponents has the digits after the point of each currency, by ISO 4217. The
// table in x/text follows CLDR, which differs for the rupiah, the Iraqi dinar and others.
var exponents = func() map[string]int {
	all := map[string]int{}
	for exponent, codes := range map[int]string{
		0: `BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX UYI VND VUV XAF XOF XPF`,
		2: `AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BMD BND BOB BOV BRL BSD BTN BWP BYN BZD CAD CDF CHE CHF CHW
			CNY COP COU CRC CUP CVE CZK DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS GIP GMD GTQ GYD HKD HNL HTG HUF IDR ILS
			INR IRR JMD KES KGS KHR KPW KYD KZT LAK LBP LKR LRD LSL MAD MDL MGA MKD MMK MNT MOP MRU MUR MVR MWK MXN MXV MYR MZN
			NAD NGN NIO NOK NPR NZD PAB PEN PGK PHP PKR PLN QAR RON RSD RUB SAR SBD SCR SDG SEK SGD SHP SLE SOS SRD SSP STN SVC
			SYP SZL THB TJS TMT TOP TRY TTD TWD TZS UAH USD USN UYU UZS VED VES WST XCD XCG YER ZAR ZMW ZWG`,
		3: `BHD IQD JOD KWD LYD OMR TND`,
		4: `CLF UYW`,
	} {
		for code := range strings.FieldsSeq(codes) {
			all[code] = exponent
		}
	}
	return all
}()

// Currency returns a currency's code in upper case. It refuses one whose minor
// unit is unknown, since a guess could be wrong a hundred times over.
func Currency(code string) (string, error) {
	upper := strings.ToUpper(code)
	if _, known := exponents[upper]; !known || len(code) != 3 {
		return "", errors.New("its currency is not one of ISO 4217")
	}
	return upper, nil
}

var decimal = regexp.MustCompile(`^(0|[1-9][0-9]{0,15})(?:\.([0-9]{1,30}))?$`)

// Minor turns a decimal number of whole units, such as 25.5, into minor units. It
// works on the digits, since 19.99 × 100 is less than 1999 in floating point.
func Minor(whole, currency string) (int64, error) {
	exponent, known := exponents[currency]
	parts := decimal.FindStringSubmatch(whole)
	if !known || parts == nil {
		return 0, errors.New("the amount is not a plain decimal number")
	}
	fraction := strings.TrimRight(parts[2], "0")
	if len(fraction) > exponent {
		return 0, fmt.Errorf("the amount has more than the %d decimals of %s", exponent, currency)
	}
	minor, err := strconv.ParseInt(parts[1]+fraction+strings.Repeat("0", exponent-len(fraction)), 10, 64)
	if err != nil || minor > MaxAmount {
		return 0, errors.New("the amount is too large")
	}
	return minor, nil
}

// Format spells an amount of minor units for people, as "25.00 USD".
func Format(minor int64, currency string) string {
	exponent := exponents[currency]
	digits, negative := strings.CutPrefix(strconv.FormatInt(minor, 10), "-")
	if exponent > 0 {
		digits = strings.Repeat("0", max(0, exponent+1-len(digits))) + digits
		digits = digits[:len(digits)-exponent] + "." + digits[len(digits)-exponent:]
	}
	if negative {
		digits = "-" + digits
	}
	return digits + " " + currency
}

// Totals are the sums of a checkout or of one of its lines, in minor units.
type Totals []struct {
	Type   string `json:"type"`
	Amount *int64 `json:"amount"`
}

// Total returns the sum to be paid. It reports false unless exactly one is given.
func (t Totals) Total() (amount int64, ok bool) {
	found := 0
	for _, sum := range t {
		if sum.Type == "total" {
			found++
			if sum.Amount != nil {
				amount, ok = *sum.Amount, true
			}
		}
	}
	return amount, ok && found == 1
}

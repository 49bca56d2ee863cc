package api

// Counts are how many messages fit a filter, in all and in groups.
type Counts struct {
	Count int  `json:"count"`
	More  bool `json:"more"` // counting stopped at the query's limit
	// Groups has an entry for each filter field that any of the messages has a value for.
	Groups []Grouping `json:"groups"`
}

// A Grouping is the commonest values of one filter field, the commonest first.
type Grouping struct {
	Field  string  `json:"field"`
	Values []Group `json:"values"`
	Other  int     `json:"other"` // how many messages have a value that is not listed
}

// A Group is the messages that have one value.
type Group struct {
	Value string `json:"value"`
	Count int    `json:"count"`
}

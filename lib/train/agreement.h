// Ranks that were started with different files or options would train nonsense, or wait for ever.
#pragma once

#include "ranks/ranks.h"
#include "train/dataset.h"

namespace toposc {

// Fails on one rank, naming the first fact in which it differs from rank 0. Every rank gives the same keys.
void require_agreement(Ranks& ranks, const std::vector<std::pair<std::string, std::string>>& facts);

// Throws the error on the lowest rank that has one, so that it is reported once. Other ranks then wait to be
// ended.
void fail_if_any(Ranks& ranks, const std::optional<Error>& error);

std::string digest_of_graph(Model& model);
// Of the values that the parameters and states start from.
std::string digest_of_weights(Model& model);
// Reading all of a large data set would be slow, so this takes its sizes and a sample of its rows.
std::string digest_of_data(const Dataset& dataset);

}  // namespace toposc

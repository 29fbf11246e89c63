/* Grids and graphs, and the collectives between their neighbours. */
#include "../collective.h"

enum { DEGREE = 32, LEN = 3, GAP = -1 };

static int kind_of(MPI_Comm comm) {
    int kind;
    MPI_Topo_test(comm, &kind);
    return kind;
}

/* A rank's sources, and for each the index among that rank's own parts of the one that comes here. */
static int indegree, outdegree, sources[DEGREE], indices[DEGREE];
static int got[DEGREE][LEN];

/* Each part has `count` values, and they lie in reverse order if `is_reversed`. */
static void expect(int is_gather, int count, int is_reversed) {
    for (int i = 0; i < DEGREE; i++) {
        int *part = got[is_reversed ? DEGREE - 1 - i : i];
        for (int j = 0; j < LEN; j++) {
            int comes = i < indegree && sources[i] != MPI_PROC_NULL && j < count;
            CHECK(part[j] == (comes ? 1000 * sources[i] + (is_gather ? 0 : LEN * indices[i]) +
                              j : GAP));
        }
    }
    memset(got, GAP, sizeof got);
}

static void neighbours_trade(MPI_Comm comm) {
    int mine[DEGREE * LEN];
    Count counts[DEGREE], ones[DEGREE];
    Displacement forwards[DEGREE], backwards[DEGREE];
    MPI_Aint addresses[DEGREE], bytes[DEGREE];
    MPI_Datatype ints[DEGREE], pairs[DEGREE], pair;
    MPI_Type_contiguous(2, MPI_INT, &pair), MPI_Type_commit(&pair);
    for (int i = 0; i < DEGREE * LEN; i++) mine[i] = 1000 * rank_in(comm) + i;
    for (int i = 0; i < DEGREE; i++) {
        counts[i] = 2, ones[i] = 1, ints[i] = MPI_INT, pairs[i] = pair;
        forwards[i] = i * LEN, backwards[i] = (DEGREE - 1 - i) * LEN;
        MPI_Get_address(mine + forwards[i], addresses + i), bytes[i] = backwards[i] * sizeof(int);
    }
    memset(got, GAP, sizeof got);
    for (manner = 0; manner < MANNERS; manner++) {
        COLLECTIVE(Neighbor_allgather, neighbor_allgather, mine, LEN, MPI_INT, got, LEN, MPI_INT,
                   comm);
        expect(1, LEN, 0);
        COLLECTIVE(Neighbor_allgatherv, neighbor_allgatherv, mine, 1, pair, got, counts, backwards,
                   MPI_INT, comm);
        expect(1, 2, 1);
        COLLECTIVE(Neighbor_alltoall, neighbor_alltoall, mine, LEN, MPI_INT, got, LEN, MPI_INT,
                   comm);
        expect(0, LEN, 0);
        COLLECTIVE(Neighbor_alltoallv, neighbor_alltoallv, mine, counts, forwards, MPI_INT, got,
                   counts, backwards, MPI_INT, comm);
        expect(0, 2, 1);
        COLLECTIVE(Neighbor_alltoallw, neighbor_alltoallw, MPI_BOTTOM, ones, addresses, pairs, got,
                   counts, bytes, ints, comm);
        expect(0, 2, 1);
    }
    MPI_Type_free(&pair);
}

static void a_grid_wraps_only_where_it_is_periodic(void) {
    int three[] = {0, 2, 0}, two[] = {0, 0};
    MPI_Dims_create(24, 3, three), MPI_Dims_create(72, 2, two);
    CHECK(three[0] == 4 && three[1] == 2 && three[2] == 3 && two[0] == 9 && two[1] == 8);

    int columns = size > 1 ? 2 : 1, rows = size / columns, row = rank / columns;
    int dims[] = {rows, columns}, periods[] = {1, 0}, at[2], from, to;
    MPI_Comm made, grid;
    MPI_Cart_create(WORLD, 2, dims, periods, 0, &made);
    CHECK((made == MPI_COMM_NULL) == (rank >= rows * columns));
    if (made == MPI_COMM_NULL) return;
    MPI_Comm_dup(made, &grid);
    dims[0] = periods[0] = -1;
    MPI_Cart_get(grid, 2, dims, periods, at);
    CHECK(dims[0] == rows && periods[0] == 1 && !periods[1] && at[0] == row);
    MPI_Cart_coords(grid, rows * columns - 1, 2, at);
    CHECK(at[0] == rows - 1 && at[1] == columns - 1);
    MPI_Cart_rank(grid, (int[]){-1, 0}, &to);
    CHECK(to == (rows - 1) * columns);
    MPI_Cart_shift(grid, 0, 1, &from, &to);
    CHECK(to == (rank + columns) % (rows * columns));
    MPI_Cart_shift(grid, 1, 1, &from, &to);
    CHECK(from == (rank % columns ? rank - 1 : MPI_PROC_NULL));
    MPI_Comm_free(&made), MPI_Comm_free(&grid);
}

static void a_graph_gives_back_its_edges(void) {
    for (int weighted = 0; weighted < 2; weighted++) {
        int weight = 3, in, out, has_weights, from, to, got[2] = {0};
        int *given = weighted ? &weight : MPI_UNWEIGHTED;
        MPI_Comm graph;
        MPI_Dist_graph_create_adjacent(WORLD, 1, &left, given, 1, &right, given, MPI_INFO_NULL, 0,
                                       &graph);
        MPI_Dist_graph_neighbors_count(graph, &in, &out, &has_weights);
        MPI_Dist_graph_neighbors(graph, 1, &from, weighted ? got : MPI_UNWEIGHTED, 1, &to,
                                 weighted ? got + 1 : MPI_UNWEIGHTED);
        CHECK(in == 1 && out == 1 && has_weights == weighted && from == left && to == right);
        CHECK(got[0] == 3 * weighted && got[1] == 3 * weighted);
        MPI_Comm_free(&graph);
    }
}

/* What a rank sends backwards arrives from ahead, also where both are one rank or the rank itself. */
static void the_neighbours_on_a_grid_go_by_dimension(void) {
    int columns = size > 1 ? 2 : 1, dims[] = {size / columns, 1, columns}, mapped;
    for (int wrapping = 0; wrapping < 3; wrapping++) {
        int periods[] = {wrapping > 0, wrapping > 0, wrapping != 1};
        MPI_Comm grid;
        MPI_Cart_map(WORLD, 3, dims, periods, &mapped);
        MPI_Cart_create(WORLD, 3, dims, periods, 0, &grid);
        CHECK(mapped == (grid == MPI_COMM_NULL ? MPI_UNDEFINED : rank));
        if (grid == MPI_COMM_NULL) continue;
        indegree = 6;
        for (int i = 0; i < 6; i += 2) MPI_Cart_shift(grid, i / 2, 1, sources + i, sources + i + 1);
        for (int i = 0; i < 6; i++) indices[i] = i ^ 1;
        neighbours_trade(grid);
        MPI_Comm_free(&grid);
    }
}

static void a_subgrid_keeps_some_dimensions(void) {
    int columns = size > 1 ? 2 : 1, rows = size / columns, count, dims[2], periods[2], at[2], first;
    MPI_Comm grid, part;
    MPI_Cart_create(WORLD, 3, (int[]){rows, 1, columns}, (int[]){1, 0, 0}, 0, &grid);
    if (grid == MPI_COMM_NULL) return;
    MPI_Cart_sub(grid, (int[]){1, 1, 0}, &part);
    MPI_Cartdim_get(part, &count);
    MPI_Cart_get(part, 2, dims, periods, at);
    CHECK(kind_of(part) == MPI_CART && count == 2 && dims[0] == rows && dims[1] == 1);
    CHECK(periods[0] && !periods[1] && at[0] == rank / columns && size_of(part) == rows);
    MPI_Allreduce(&rank, &first, 1, MPI_INT, MPI_MIN, part);
    CHECK(first == rank % columns);
    MPI_Comm_free(&part);
    MPI_Cart_sub(grid, (int[]){0, 0, 0}, &part);
    MPI_Cartdim_get(part, &count);
    CHECK(count == 0 && size_of(part) == 1);
    MPI_Comm_free(&part), MPI_Comm_free(&grid);
}

static void a_grid_of_no_dimensions_has_one_rank(void) {
    int found = -1;
    MPI_Comm point;
    MPI_Cart_create(WORLD, 0, NULL, NULL, 0, &point);
    CHECK((point == MPI_COMM_NULL) == (rank > 0));
    if (rank > 0) return;
    MPI_Cart_rank(point, NULL, &found);
    CHECK(found == 0 && kind_of(point) == MPI_CART);
    indegree = 0;
    neighbours_trade(point);
    MPI_Comm_free(&point);
}

/* A ring of all ranks but the last, in which each also has an edge to itself. */
static void a_general_graph_is_known_whole(void) {
    int nodes = size > 1 ? size - 1 : 1, ends[nodes], edges[3 * nodes], mapped, count, total;
    int their_ends[nodes], their_edges[3 * nodes];
    MPI_Comm graph;
    for (int i = 0; i < nodes; i++) {
        ends[i] = 3 * i + 3;
        for (int j = 0; j < 3; j++) edges[3 * i + j] = (i + nodes + j - 1) % nodes;
    }
    MPI_Graph_create(WORLD, 0, ends, edges, 0, &graph);
    CHECK(graph == MPI_COMM_NULL);
    MPI_Graph_map(WORLD, nodes, ends, edges, &mapped);
    MPI_Graph_create(WORLD, nodes, ends, edges, 0, &graph);
    CHECK(mapped == (rank < nodes ? rank : MPI_UNDEFINED) &&
          (graph == MPI_COMM_NULL) == (rank >= nodes));
    if (graph == MPI_COMM_NULL) return;
    MPI_Graphdims_get(graph, &count, &total);
    MPI_Graph_get(graph, nodes, 3 * nodes, their_ends, their_edges);
    CHECK(kind_of(graph) == MPI_GRAPH && count == nodes && total == 3 * nodes);
    CHECK(!memcmp(ends, their_ends, sizeof ends) && !memcmp(edges, their_edges, sizeof edges));
    MPI_Graph_neighbors_count(graph, rank, &indegree);
    MPI_Graph_neighbors(graph, rank, DEGREE, sources);
    CHECK(indegree == 3 && !memcmp(sources, edges + 3 * rank, 3 * sizeof(int)));
    /* In a small ring the edges to one rank match in their order. */
    for (int i = 0; i < 3; i++) indices[i] = nodes > 2 ? 2 - i : i;
    neighbours_trade(graph);
    MPI_Comm_free(&graph);
}

/* Rank 0 has an edge to every rank, given by the rank on that one's right. Each rank has two more to
 * its right, given by itself. */
static void any_rank_may_give_any_edge(void) {
    int weights[DEGREE], destinations[DEGREE], out_weights[DEGREE], is_weighted, sum = 0;
    MPI_Comm graph;
    MPI_Dist_graph_create(WORLD, 3, (int[]){0, right, rank}, (int[]){1, 0, 2},
                          (int[]){left, right, right}, (int[]){100 + left, 1, 2}, MPI_INFO_NULL, 0,
                          &graph);
    MPI_Dist_graph_neighbors_count(graph, &indegree, &outdegree, &is_weighted);
    CHECK(kind_of(graph) == MPI_DIST_GRAPH && is_weighted);
    CHECK(indegree == 3 && outdegree == (rank == 0 ? size + 2 : 2));
    MPI_Dist_graph_neighbors(graph, DEGREE, sources, weights, DEGREE, destinations, out_weights);
    for (int i = 0; i < indegree; i++) {
        CHECK(sources[i] == (weights[i] == 100 + rank ? 0 : left));
        sum += weights[i];
    }
    CHECK(sum == 103 + rank);
    for (int i = 0; i < outdegree; i++) {
        CHECK(destinations[i] == (out_weights[i] >= 100 ? out_weights[i] - 100 : right));
    }
    /* The n-th edge from a rank is that rank's n-th edge to this one. */
    int all[size][DEGREE];
    for (int i = outdegree; i < DEGREE; i++) destinations[i] = GAP;
    MPI_Allgather(destinations, DEGREE, MPI_INT, all, DEGREE, MPI_INT, WORLD);
    for (int i = 0; i < indegree; i++) {
        for (indices[i] = 0; all[sources[i]][indices[i]] != rank;) indices[i]++;
        all[sources[i]][indices[i]] = GAP;
    }
    neighbours_trade(graph);
    MPI_Comm_free(&graph);

    MPI_Dist_graph_create(WORLD, 0, NULL, NULL, NULL, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &graph);
    MPI_Dist_graph_neighbors_count(graph, &indegree, &outdegree, &is_weighted);
    CHECK(indegree == 0 && outdegree == 0 && !is_weighted);
    neighbours_trade(graph);
    MPI_Comm_free(&graph);
}

int main(void) {
    begin();
    CHECK(size + 2 <= DEGREE && kind_of(WORLD) == MPI_UNDEFINED);
    a_grid_wraps_only_where_it_is_periodic();
    the_neighbours_on_a_grid_go_by_dimension();
    a_subgrid_keeps_some_dimensions();
    a_grid_of_no_dimensions_has_one_rank();
    a_graph_gives_back_its_edges();
    a_general_graph_is_known_whole();
    any_rank_may_give_any_edge();
    return end();
}

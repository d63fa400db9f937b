// The endpoint's shares, and its transfers and copies of selections.
#include "convert.hpp"

namespace datadist {

void bind_shares(nb::class_<Endpoint>& endpoint) {
  endpoint
      .def("share",
           [](Endpoint& self, const std::string& name, std::shared_ptr<Region> region,
              int64_t block, bool writable, bool once, const nb::bytes& note) {
             self.share(name, {std::move(region), block, writable, once, to_string(note)});
           })
      .def("unshare", &Endpoint::unshare)
      .def("is_shared", &Endpoint::is_shared)
      .def("find",
           [](Endpoint& self, const std::string& peer, const std::string& name, double timeout) {
             const auto share = (GilReleased(), self.find(peer, name, timeout));
             return nb::make_tuple(share.id, share.num_blocks, share.block_bytes, share.planes,
                                   share.block, share.writable,
                                   nb::bytes(share.note.data(), share.note.size()));
           })
      .def("locate",
           [](Endpoint& self, const std::string& peer, uint64_t address, double timeout) {
             const auto places = (GilReleased(), self.locate(peer, address, timeout));
             nb::list found;
             for (const wire::Place& place : places) {
               found.append(nb::make_tuple(to_text(place.name), place.plane, place.offset));
             }
             return found;
           })
      .def("transfer",
           [](Endpoint& self, uint8_t verb, std::string peer, uint64_t share, nb::handle theirs,
              const std::shared_ptr<Region>& region, nb::handle ours, bool block_for_block,
              double timeout) {
             Far far{std::move(peer), share, to_selection(theirs), block_for_block};
             Selection selection = to_selection(ours);
             const GilReleased no_gil;
             return to_python(self.transfer(wire::Verb{verb}, std::move(far), region,
                                            std::move(selection), timeout));
           })
      .def("copy", [](Endpoint& self, const std::shared_ptr<Region>& to, nb::handle to_blocks,
                      const std::shared_ptr<Region>& from, nb::handle from_blocks) {
        Selection target = to_selection(to_blocks);
        Selection source = to_selection(from_blocks);
        const GilReleased no_gil;
        return self.copy(to, std::move(target), from, std::move(source));
      });
}

}  // namespace datadist
